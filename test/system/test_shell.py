"""The man page in the real man, and completion in the real shells."""

import os
import pty
import re
import select
import subprocess

import pytest

from support import TIMEOUT, weir

# What is typed, and the arguments that the shell then passes.
TYPED = [
    ("insp\t", ["inspect"]),
    ("help insp\t", ["help", "inspect"]),
    ("run --dete\t", ["run", "--deterministic"]),
    ("run my\t", ["run", "my node.yaml"]),
    ("run --set a.b=c:1 --hold my\t", ["run", "--set", "a.b=c:1", "--hold", "my node.yaml"]),
    ("run --report=my\t", ["run", "--report=my node.yaml"]),
    ("run --frames my\t", ["run", "--frames", "my"]),
    ("run --output no\t", ["run", "--output", "notes"]),
    ("export --to hd\t", ["export", "--to", "hdf5"]),
    ("export a b -o my\t", ["export", "a", "b", "-o", "my node.yaml"]),
    ("inspect --format jung\t", ["inspect", "--format", "jungfrau"]),
    ("channel --id x deal\t", ["channel", "--id", "x", "dealer"]),
    ("completion z\t", ["completion", "zsh"]),
    ("chil\t", ["chil"]),
]


def flags_by_command():
    commands = re.findall(r"^  ([a-z]+) ", weir("--help", expect=0).stdout, re.MULTILINE)
    return {command: set(re.findall(r"^  (?:-\w,)?(--[\w-]+)", weir(command, "--help").stdout, re.MULTILINE))
            for command in commands}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "my node.yaml").touch()
    (tmp_path / "notes").mkdir()
    (tmp_path / "nothing.txt").touch()
    (tmp_path / "scripts").mkdir()
    for shell, name in {"bash": "weir", "zsh": "_weir", "fish": "weir.fish"}.items():
        (tmp_path / "scripts" / name).write_text(weir("completion", shell, expect=0).stdout)
    return tmp_path


def type_into(shell, setup, folder):
    """Types each line of TYPED at a terminal, and returns the arguments that `weir` got."""
    ours, theirs = pty.openpty()
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder), "TERM": "dumb", "INPUTRC": "/dev/null"}
    process = subprocess.Popen(["setsid", "--ctty", *shell], stdin=theirs, stdout=theirs, stderr=theirs,
                               cwd=folder, env=environment)
    os.close(theirs)

    def enter(line):
        os.write(ours, line.encode() + b"\n")
        seen = b""
        while b"READY>" not in seen.partition(b"DONE")[2]:
            assert select.select([ours], [], [], TIMEOUT)[0], seen
            seen += os.read(ours, 4096)
        return [word.rstrip("/") for word in re.findall(r"<<(.*?)>>", seen.decode())]

    try:
        enter(f"{setup}; PS1=REA''DY'>'; weir() {{ printf '<<%s>>' \"$@\"; echo DO''NE; }}; weir")
        return [enter("weir " + line) for line, _ in TYPED]
    finally:
        process.kill()
        process.wait()
        os.close(ours)


@pytest.mark.parametrize("shell, setup", [
    (["bash", "--norc"], "source scripts/weir"),
    (["zsh", "-f"], "fpath=(~/scripts $fpath); autoload compinit; compinit -u -D"),
    (["zsh", "-f"], "autoload compinit; compinit -u -D; source scripts/_weir"),
])
def test_the_tab_key_completes_commands_flags_values_and_files(folder, shell, setup):
    assert type_into(shell, setup, folder) == [arguments for _, arguments in TYPED]


def test_bash_offers_every_flag_of_every_command(folder):
    for command, flags in flags_by_command().items():
        script = f'source scripts/weir; COMP_WORDS=(weir {command} --); COMP_CWORD=2; _weir weir --; ' \
                 'echo "${COMPREPLY[@]}"'
        assert set(subprocess.check_output(["bash", "-uc", script], cwd=folder, text=True).split()) == flags


def test_fish_completes_the_same(folder):
    script = "source scripts/weir.fish; for line in $argv; complete -C \"weir $line\"; echo ==; end"
    done = subprocess.run(["fish", "--no-config", "-c", script, *(line[:-1] for line, _ in TYPED)],
                          cwd=folder, env={"PATH": os.environ["PATH"], "HOME": str(folder / "scripts")},
                          capture_output=True, text=True, check=True)
    assert done.stderr == ""
    for (line, arguments), output in zip(TYPED, done.stdout.split("==\n")[:-1], strict=True):
        offered = [offer.split("\t")[0].rstrip("/") for offer in output.splitlines()]
        assert (offered or [line.split()[-1]])[0] == arguments[-1], line


def test_an_unknown_shell_is_refused():
    assert "did you mean 'bash'" in weir("completion", "bsah", expect=2).stderr


@pytest.mark.quick
def test_the_man_page_has_every_flag_and_no_warning():
    done = subprocess.run(["man", "--warnings=w", "-l", "-"], input=weir("man", expect=0).stdout, text=True,
                          env={"PATH": os.environ["PATH"], "MANWIDTH": "80", "LC_ALL": "C.UTF-8"},
                          capture_output=True, check=True)
    assert done.stderr == ""
    sections = dict(re.findall(r"^   ([a-z]+)\n((?:    .*\n|\n)+)", done.stdout, re.MULTILINE))
    commands = flags_by_command()
    assert list(sections) == list(commands)
    for command, flags in commands.items():
        assert flags - {"--help"} <= set(re.findall(r"--[\w-]+", sections[command]))
    assert "weir run lab1.yaml --duration '10 min'" in done.stdout
    assert r"\xNN" in done.stdout
