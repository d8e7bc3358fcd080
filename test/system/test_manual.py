"""The manual holds: its walks run as shown, its configurations are valid, and its links lead somewhere."""

import os
import re
import shlex
import signal
import subprocess
from contextlib import suppress
from urllib.parse import unquote

import pytest

import extras
from manual import PAGES, anchors, blocks, links, prose
from namespaces import Network
from support import BIN_DIR, ROOT, TIMEOUT, Result, weir

MARK = "@@ "
# A reader sees the node come up before typing on.
AWAIT_NODE = "until weir ctl status >/dev/null 2>&1; do kill -0 $!; sleep 0.02; done\n"
# For a plugin whose source is on the page, an example with the same channels.
STAND_INS = {"relay.so": "processor.so"}


def is_whole(block):
    """Others are excerpts, such as one device or one link."""
    return block.language == "yaml" and all(re.search(key, block.text, re.MULTILINE)
                                            for key in (r"^devices:", r"^links:|\bchannels:"))


CONFIGURATIONS = [block for page in PAGES for block in blocks(page) if is_whole(block)]
EXAMPLE_RUNS = [block for page in PAGES for block in blocks(page)
                if block.text.startswith("$ weir run examples/")]


def script_of(page):
    """A `sh` block is run. One that starts with a file's name as a comment is saved under that name."""
    script = "set -euo pipefail\n"
    for block in blocks(page):
        if block.language == "sh":
            script += f"echo '{MARK}{block.place}'\n"
            # `set -e` alone would pass over a failure to the left of `&&`.
            script += re.sub(r"(?m)^.* && .*$", r"\g<0> || exit", block.text)
            script += AWAIT_NODE if block.text.endswith("&\n") else ""
        elif block.language != "text":
            name = re.match(r"# (\S+\.\w+)\n", block.text)
            assert name, f"{block.place} does not name its file"
            script += f"cat > {name[1]} <<'END'\n{block.text}END\n"
    return script


def run_script(folder, script):
    """Runs it on a host of its own, where the pages' ports and node names are free."""
    environment = {"PATH": f"{BIN_DIR}:/usr/bin:/bin", "HOME": str(folder)}
    output = folder / "output"
    with Network() as network, network.add_host().entered(), open(output, "w") as file:
        shell = subprocess.Popen(["bash", "-c", script], cwd=folder, env=environment, start_new_session=True,
                                 stdin=subprocess.DEVNULL, stdout=file, stderr=file)
        try:
            with suppress(subprocess.TimeoutExpired):
                shell.wait(TIMEOUT)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    logs = "".join(path.read_text() for path in folder.glob("*.log"))
    return Result(shell.wait(), output.read_text(), logs).expect(0).stdout


def words_by_line(text):
    return [line.split() for line in text.splitlines() if line.strip()]


def python_of(page):
    """A reader has one Python with all the extras. Here only `python3 -m weir` runs in one with uproot."""
    if "python3 -m weir" not in page.read_text():
        return ""
    variables = shlex.join(f"{name}={value}" for name, value in extras.ENVIRONMENT.items())
    other = shlex.quote(str(extras.interpreter()))
    return (f"export {variables}\n"
            f'python3() {{ if [[ $1 == -m ]]; then {other} "$@"; else command python3 -B "$@"; fi; }}\n')


@pytest.mark.unsanitized
@pytest.mark.parametrize("name", ["tutorial.md", "new-board.md", "spectrum.md"])
def test_the_commands_succeed_and_print_what_the_page_shows(tmp_path, name):
    page = ROOT / "docs" / "start" / name
    output = run_script(tmp_path, python_of(page) + script_of(page))
    printed = dict(part.split("\n", 1) for part in output.split(MARK)[1:])
    steps = blocks(page)
    shown = [(before, block) for before, block in zip(steps, steps[1:]) if block.language == "text"]
    assert shown
    for commands, block in shown:
        for line in words_by_line(block.text):
            assert line in words_by_line(printed[commands.place]), f"{block.place}\n{printed[commands.place]}"


@pytest.mark.unsanitized
@pytest.mark.parametrize("block", CONFIGURATIONS, ids=lambda block: block.place)
def test_a_whole_configuration_is_valid(tmp_path, block):
    # What the reader would bring: data to replay, and plugins.
    for name in re.findall(r"\breplay: ([\w.-]+)", block.text):
        (tmp_path / name).write_bytes(bytes(64))
    (tmp_path / "build").mkdir()
    for name in re.findall(r"\blibrary: build/([\w.]+)", block.text):
        (tmp_path / "build" / name).symlink_to(BIN_DIR.parent / "plugins" / STAND_INS.get(name, name))
    (tmp_path / "node.yaml").write_text(block.text)
    weir("check", tmp_path / "node.yaml", expect=0)


@pytest.mark.unsanitized
@pytest.mark.parametrize("block", EXAMPLE_RUNS, ids=lambda block: block.place)
def test_an_example_prints_what_its_guide_shows(tmp_path, block):
    command, *shown = words_by_line(block.text)
    example, *flags = command[3:]
    printed = weir("run", ROOT / example, *flags, "--output", tmp_path, "--set", "monitoring.listen=off",
                   expect=0).stdout
    assert [line for line in shown if line not in words_by_line(printed)] == []


def test_the_readmes_configuration_is_among_those_checked():
    assert any(block.place.startswith("README.md:") for block in CONFIGURATIONS)


@pytest.mark.quick
def test_relative_links_and_their_anchors_resolve():
    relative = [(page, link) for page in PAGES for link in links(page) if not re.match(r"\w+:", link)]
    assert relative
    broken = []
    for page, link in relative:
        path, _, anchor = unquote(link).partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{page.relative_to(ROOT)}: {link}")
    assert broken == []


@pytest.mark.quick
def test_the_files_that_the_pages_name_exist():
    folders = "|".join(path.parent.name for path in ROOT.glob("*/CMakeLists.txt"))
    path = rf"`((?:{folders}|cmake|deploy|examples|include|test)/[a-z0-9_./-]*)`"
    named = {(page, name) for page in PAGES if page.name != "CHANGELOG.md"
             for name in re.findall(path, prose(page))}
    assert named
    assert [(page.name, name) for page, name in named if not (ROOT / name).exists()] == []


def test_the_index_leads_to_every_page():
    index = ROOT / "docs" / "README.md"
    listed = {(index.parent / link.partition("#")[0]).resolve() for link in links(index)}
    assert set(PAGES) - listed == {ROOT / "README.md", index}
