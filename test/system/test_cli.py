"""What all commands share: help, usage errors, and output that cannot be written."""

import os
import re

import pytest

from support import ROOT, weir

EXAMPLE = ROOT / "examples" / "simulated.yaml"


@pytest.mark.quick
def test_every_listed_command_has_help():
    commands = re.findall(r"^  ([a-z]+) ", weir("--help", expect=0).stdout, re.MULTILINE)
    assert {"run", "check", "inspect", "export"} <= set(commands)
    for command in commands:
        text = weir(command, "--help", expect=0).stdout
        assert f"Usage: weir {command} " in text
        assert weir("help", command, expect=0).stdout == text


def test_version_is_the_projects():
    version = re.search(r"project\(weir VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[1]
    assert weir("--version", expect=0).stdout == f"weir {version}\n"


@pytest.mark.parametrize("arguments, message", [
    ([], "Usage: weir COMMAND"),
    (["inpsect"], "unknown command 'inpsect' (did you mean 'inspect'?)"),
    (["--verison"], "did you mean '--version'?"),
    (["run"], "FILE is required"),
    (["run", EXAMPLE, "--reprot", "x"], "unknown option '--reprot' (did you mean '--report'?)"),
    (["run", EXAMPLE, "--report"], "--report"),
    (["run", EXAMPLE, "--frames", "1", "--frames", "2"], "--frames"),
    (["check", EXAMPLE, "more.yaml"], "unexpected argument 'more.yaml'"),
])
def test_bad_usage_gives_status_2_and_no_result(arguments, message):
    result = weir(*arguments, expect=2)
    assert message in result.stderr
    assert result.stdout == ""


def test_a_file_may_be_named_like_a_flag(tmp_path):
    (tmp_path / "--odd.yaml").write_text(EXAMPLE.read_text())
    weir("check", "--", "--odd.yaml", cwd=tmp_path, expect=0)


def test_a_full_output_is_an_error():
    with open("/dev/full", "w") as full:
        assert "no space left" in weir("check", EXAMPLE, stdout=full, expect=1).stderr.lower()


def test_a_closed_pipe_is_an_error_and_no_death():
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "w") as pipe:
        assert "broken pipe" in weir("--help", stdout=pipe, expect=1).stderr


def test_a_closed_output_is_an_error():
    assert "standard output" in weir("--version", preexec_fn=lambda: os.close(1), expect=1).stderr
