"""The compiled expressions of a layout give what Python gives for them, or are unknown."""

import csv
import io
import json
import os
import random
import struct

import pytest

from support import weir

FIELDS = {"a": "B", "b": "b", "c": "H", "d": "i", "e": "Q", "f": "q"}
TYPES = {"B": "u8", "b": "i8", "H": "u16", "i": "i32", "Q": "u64", "q": "i64"}
RECORD = struct.Struct("<" + "".join(FIELDS.values()))
SIGNS = ["+", "-", "*", "//", "%", "&", "|", "^", "<<", ">>", "<", "<=", "==", "!=", ">", ">="]
SEEDS = range(int(os.environ.get("WEIR_EXPRESSION_SEEDS", "4")))


class Undefined(Exception):
    """No value exists."""


def gray(number):
    return number and number ^ gray(number >> 1)


def calculate(sign, left, right):
    if (sign in ("//", "%") and right == 0) or (sign in ("<<", ">>") and not 0 <= right < 64):
        raise Undefined
    return int(eval(f"left {sign} right"))


def expression(generator, depth):
    """The text, and a function of a record that adds every value on the way to `seen`."""
    kind = generator.randrange(12 if depth else 3)
    if kind < 2:
        name = generator.choice(list(FIELDS))
        return name, lambda record, seen: seen.append(record[name]) or record[name]
    if kind == 2:
        number = generator.choice([0, 1, 2, 3, 7, 8, 10, 63, 255, -1, -5, 1 << 32, 88052500])
        return f"({number})", lambda record, seen: number
    (one, first), (other, second), (third, last) = (expression(generator, depth - 1) for _ in range(3))
    sign = generator.choice(SIGNS)
    text, function = generator.choice([
        (f"abs({one})", lambda x, y, z: abs(x())),
        (f"(-{one})", lambda x, y, z: -x()),
        (f"(~{one})", lambda x, y, z: ~x()),
        (f"gray({one} & 0xFFF)", lambda x, y, z: gray(x() & 0xFFF)),
        (f"({one} + 0)[3..20]", lambda x, y, z: x() >> 3 & 0x3FFFF),
        (f"signed({one}, 9)", lambda x, y, z: (x() + 256) % 512 - 256),
        (f"max(i64({one}), i64({other}))", lambda x, y, z: max(x(), y())),
        (f"(i64({one}) if {other} else i64({third}))", lambda x, y, z: x() if y() else z()),
        (f"unwrap({one}, 1000, {other})", lambda x, y, z: y() - 500 + (x() - y() + 500) % 1000),
        (f"({one} in (-3..5, {other}))", lambda x, y, z: int(-3 <= x() <= 5 or x() == y())),
        (f"({one} and not {other})", lambda x, y, z: int(bool(x()) and not y())),
    ]) if kind < 6 else (f"({one} {sign} {other})", lambda x, y, z: calculate(sign, x(), y()))

    def value(record, seen):
        seen.append(function(*(lambda part=part: part(record, seen) for part in (first, second, last))))
        return seen[-1]
    return text, value


def field_value(generator, code):
    bits = 8 * struct.calcsize(code)
    lowest = -(1 << bits - 1) if code.islower() else 0
    offset = generator.choice([0, 1, -1, generator.getrandbits(bits), generator.randrange(70) - lowest,
                               generator.randrange(70) - lowest, -lowest - 3])
    return lowest + offset % (1 << bits)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_value_is_pythons_or_unknown_and_unknown_only_for_a_reason(tmp_path, seed):
    generator = random.Random(seed)
    columns = {f"x{index}": expression(generator, 3) for index in range(40)}
    records = [{name: field_value(generator, code) for name, code in FIELDS.items()} for _ in range(200)]
    (tmp_path / "data").write_bytes(b"".join(RECORD.pack(*record.values()) for record in records))
    layout = [{TYPES[code]: name} for name, code in FIELDS.items()]
    layout.append({"row": {name: text for name, (text, _) in columns.items()}})
    (tmp_path / "format.yaml").write_text(json.dumps(
        {"byte_order": "little", "header": 0, "length": RECORD.size, "layout": layout}))

    output = weir("export", tmp_path / "data", "--format", tmp_path / "format.yaml", "--to", "csv", "-o", "-",
                  expect=0).stdout
    rows = list(csv.DictReader(io.StringIO(output)))
    assert len(rows) == len(records)
    for record, row in zip(records, rows):
        for name, (text, value) in columns.items():
            seen = []
            try:
                expected = str(value(record, seen))
            except Undefined:
                # A known side may still decide a condition.
                assert row[name] == "" or " and " in text or " in " in text, (text, record)
                continue
            is_near_the_ends = any(abs(number) >= 1 << 62 for number in seen)
            assert row[name] == expected or (row[name] == "" and is_near_the_ends), (text, record)
