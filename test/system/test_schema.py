"""`weir schema`, judged by the jsonschema package and held against `weir check`."""

import copy

import jsonschema
import pytest
import yaml

from support import ROOT, weir, write_config

FIELD = {"offset": 0, "size": 4}
GOOD = {
    "x-notes": {"any": "thing"},
    "monitoring": False,
    "fail_on": "dropped, missing",
    "stop_after": {"frames": "1_000", "duration": None},
    "formats": {"adc": {"byte_order": "big", "header": 8, "length": {**FIELD, "add": -4},
                        "magic": {"offset": 4, "text": "AD"}, "trailer": {"hex": "0D0A"},
                        "stride": {**FIELD, "unit": 2}, "match": [{**FIELD, "in": [64, 128]}],
                        "source": {"card": dict(FIELD)}, "time": {**FIELD, "rate": "40 MHz"},
                        "sequence": {"coarse": dict(FIELD), "fine": dict(FIELD), "factor": 2}}},
    "devices": {
        "board": {"type": "readout", "driver": {"type": "udp", "listen": 6006, "buffer": "8MiB"},
                  "format": {"preset": "adc", "max_length": "8 KiB"}, "cpus": [0],
                  "registers": {"bus": {"type": "rbcp", "address": "127.0.0.1"},
                                "map": {"id": 0, "run": {"address": 4}},
                                "on_start": [{"write": "run", "value": 1}]}},
        "disk": {"type": "recorder", "directory": ["a", "b"], "rotate": {"age": "10 min"}},
        "out": {"type": "relay", "transport": "zeromq", "channels": {"data": {
            "type": "push", "sndBufSize": 10, "sockets": [{"address": "@tcp://127.0.0.1:0"}]}}},
    },
    "links": [{"from": "board", "to": ["disk", "out"], "pattern": "pub"}],
}


@pytest.fixture(scope="module")
def validator():
    schema = weir("schema", expect=0).json()
    jsonschema.Draft7Validator.check_schema(schema)
    return jsonschema.Draft7Validator(schema)


def changed(path, value):
    document = place = copy.deepcopy(GOOD)
    *parents, key = [int(part) if part.isdigit() else part for part in path.split(".")]
    for part in parents:
        place = place[part]
    place[key] = value
    return document


@pytest.mark.quick
def test_every_example_is_valid(validator):
    examples = list((ROOT / "examples").rglob("*.yaml"))
    assert len(examples) > 20
    for path in examples:
        errors = validator.iter_errors(yaml.safe_load(path.read_text()))
        assert [error.message for error in errors] == [], path


def test_the_loose_spellings_that_weir_takes_are_valid(validator, tmp_path):
    weir("check", write_config(tmp_path, GOOD), expect=0)
    validator.validate(GOOD)


def test_every_preset_spelt_out_is_valid(validator):
    presets = {path.stem: path.read_text() for path in (ROOT / "format" / "presets").glob("*.yaml")}
    assert len(presets) > 8
    validator.validate({**GOOD, "formats": {name: yaml.safe_load(text) for name, text in presets.items()}})


@pytest.mark.parametrize("path, value", [
    ("stop_afer", {}), ("fail_on", "droped"), ("stop_after.frames", 0), ("stop_after.duration", "soon"),
    ("devices.disk.type", "recoder"), ("devices.disk.directroy", "a"), ("devices.disk.rotate.sise", 4096),
    ("devices.disk.codec", "lz4"), ("devices.disk", {"type": "recorder"}),
    ("devices.board.driver.connect", "a:1"), ("devices.board.driver.type", "upd"),
    ("devices.board.format.lenght", 8), ("formats.adc.source.card.ofset", 1),
    ("devices.board.registers.bus.path", "a"), ("devices.board.registers.map.run.acess", "r"),
    ("devices.board.registers.on_start.0.vlaue", 1), ("devices.out.channels.data.sockets.0.adress", "a"),
    ("links.0.when_full", "drop"), ("links.0.queue", 10**6), ("links.0.form", "board"),
])
def test_a_mistake_is_refused_as_weir_refuses_it(validator, tmp_path, path, value):
    document = changed(path, value)
    weir("check", write_config(tmp_path, document), expect=2)
    assert not validator.is_valid(document)
