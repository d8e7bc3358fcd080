"""`weir init`: every starting file is valid, and the simulated ones run."""

import re

import jsonschema
import pytest
import yaml

from support import BIN_DIR, run_node, weir


def known(flag):
    return re.search(r"known: (.*)\)", weir("init", flag, "qqqqqqqq", expect=2).stderr)[1].split(", ")


def test_every_driver_with_every_preset_passes_check_and_the_schema(tmp_path):
    validator = jsonschema.Draft7Validator(weir("schema").json())
    drivers, presets = known("--driver"), known("--format")
    assert {"sim", "udp", "plugin"} < set(drivers) and {"srs", "sls"} < set(presets)
    for driver in drivers:
        library = ["--library", BIN_DIR.parent / "plugins" / "pulser.so"] if driver == "plugin" else []
        for preset in presets:
            path = tmp_path / f"{driver}-{preset}.yaml"
            weir("init", "--driver", driver, "--format", preset, *library, "-o", path, expect=0)
            weir("check", path, expect=0)
            document = yaml.safe_load(path.read_text())
            validator.validate(document)
            board = document["devices"]["board"]
            assert board["driver"]["type"] == driver
            assert driver == "sim" or preset == board["format"] or preset == board["format"]["preset"]


@pytest.mark.parametrize("driver", ["sim", "udp", "tcp", "usb", "vfio", "dpdk", "chardev"])
def test_the_keys_in_comments_can_be_switched_on(tmp_path, driver):
    text, switched = re.subn(r"^( *)#(\w+:)", r"\1\2", weir("init", "--driver", driver).stdout, flags=re.M)
    assert switched > 6
    (tmp_path / "node.yaml").write_text(text)
    weir("check", tmp_path / "node.yaml", expect=0)


@pytest.mark.quick
@pytest.mark.parametrize("flags", [[], ["--format", "raw"], ["--format", "srs"]])
def test_the_simulated_node_runs_as_it_is(tmp_path, flags):
    made = weir("init", *flags, "-o", tmp_path / "first.yaml", expect=0)
    assert ("It generates sim frames" in made.stderr) == ("srs" in flags)
    report = run_node(tmp_path, tmp_path / "first.yaml", "--set", "monitoring=off", expect=0).report
    assert sum(source["bytes"] for source in report["sources"]) == 10000 * 1024


def test_a_file_to_replay_is_found_from_any_folder(tmp_path):
    (tmp_path / 'a "b": #1.raw').write_bytes(b"TPX3\0\0\x08\0" b"12345678" * 5)
    (tmp_path / "sub").mkdir()
    weir("init", "--format", "tpx3", "--replay", 'a "b": #1.raw', "-o", "sub/n.yaml", cwd=tmp_path, expect=0)
    report = run_node(tmp_path, tmp_path / "sub" / "n.yaml", "--set", "monitoring=off", expect=0).report
    assert report["devices"]["disk"]["frames_out"] == 5


def test_nothing_is_overwritten_or_written_through_a_link(tmp_path):
    (tmp_path / "mine.yaml").write_text("mine")
    (tmp_path / "link.yaml").symlink_to("absent")
    for name in ["mine.yaml", "link.yaml"]:
        assert "exists" in weir("init", "-o", tmp_path / name, expect=1).stderr
    assert (tmp_path / "mine.yaml").read_text() == "mine"
    assert not (tmp_path / "absent").exists()


@pytest.mark.parametrize("flags, message", [
    (["--driver", "upd"], "did you mean 'udp'"),
    (["--format", "vdfi"], "did you mean 'vdif'"),
    (["--driver", "plugin"], "needs --library"),
    (["--driver", "plugin", "--library", "absent.so"], "absent.so"),
    (["--driver", "udp", "--replay", "x"], "goes with --driver sim"),
    (["--replay", "x"], "needs --format"),
])
def test_a_bad_choice_writes_no_file(tmp_path, flags, message):
    assert message in weir("init", *flags, "-o", "node.yaml", cwd=tmp_path, expect=2).stderr
    assert list(tmp_path.iterdir()) == []
