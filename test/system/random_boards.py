"""Seeded boards with random layouts, which know the truth about the files that they write."""

import math
import random
import struct
from dataclasses import dataclass, field

from nodes import pcap


@dataclass
class Dump:
    data: bytes
    frames: int
    sources: int
    missing: int
    about: dict = field(default_factory=dict)


def payload_maker(rng, kind, order):
    """Returns a function from a size to that many bytes."""
    if kind == "noise":
        return rng.randbytes
    if kind == "constant":
        fill = bytes([rng.choice([0, 0, 0xFF, 0x55])])
        return lambda size: fill * size
    if kind == "pattern":
        pattern = rng.randbytes(4096)
        return lambda size: pattern[:size]
    base, period = rng.randrange(300, 9000), rng.uniform(30, 900)
    swing, noise = rng.uniform(0, 250), rng.uniform(0, 9)
    wave = [int(base + swing * math.sin(i / period) + rng.gauss(0, noise)) for i in range(20000)]
    pool = struct.pack(f"{'<' if order == 'little' else '>'}{len(wave)}H", *wave)

    def slowly_varying(size):
        start = 2 * rng.randrange(len(wave) - size)
        return pool[start:start + size]
    return slowly_varying


def random_header(rng, varies, sources):
    """A list of words. Each is its size, and the name and width of each field from the lowest bit up."""
    bits = rng.choice([4, 6, 8, 8, 10, 12, 16, 16, 16, 24, 32, 32, 32, 40, 48, 64])
    size = (bits + 7) // 8
    spare = 8 * size - bits
    shares_word = spare >= 4 and rng.random() < 0.5
    counter = [("counter", bits), ("source" if shares_word else "constant", spare)]
    words = [(size, counter[::rng.choice([1, -1])])]
    if not shares_word and (sources > 1 or rng.random() < 0.5):
        size = rng.choice([1, 1, 2, 4])
        nibbles = [("source", 4), (rng.choice(["constant", "noise"]), 4)][::rng.choice([1, -1])]
        words.append((size, nibbles if size == 1 and rng.random() < 0.4 else [("source", 8 * size)]))
    if varies:
        size = rng.choice([2, 2, 2, 3, 4, 4, 8])
        packed = [("length", 12), (rng.choice(["constant", "noise"]), 4)][::rng.choice([1, -1])]
        words.append((size, packed if size == 2 and rng.random() < 0.3 else [("length", 8 * size)]))
    if rng.random() < 0.7:
        size = rng.choice([4, 4, 6, 8])
        words.append((size, [("time", 8 * size)]))
    for _ in range(rng.randrange(3)):
        size = rng.choice([1, 2, 3, 4])
        words.append((size, [(rng.choice(["constant", "noise", "zero"]), 8 * size)]))
    rng.shuffle(words)
    if rng.random() < 0.85:
        size = rng.choice([1, 2, 2, 3, 4, 4, 4, 8])
        words.insert(0 if rng.random() < 0.8 else rng.randrange(len(words)), (size, [("magic", 8 * size)]))
    return words


def random_dump(seed):
    rng = random.Random(seed)
    order = rng.choice(["little", "big"])
    is_capture, varies = rng.random() < 0.4, rng.random() < 0.5
    sources = rng.choice([1, 1, 2, 3, 4, 8])
    words = random_header(rng, varies, sources)
    widths = {name: width for _, fields in words for name, width in fields}
    constants = [rng.getrandbits(64) | 0x0101010101010101 for _ in words]
    header = sum(size for size, _ in words)
    unit, counts_header = rng.choice([1, 1, 2, 4, 8]), rng.random() < 0.5
    header += -header % unit
    kind = rng.choice(["noise", "noise", "constant", "pattern", "slow", "slow"])
    payload = payload_maker(rng, kind, order)
    most = rng.choice([40, 200, 600, 1400]) // unit
    fixed = rng.randint(most // 2, most)
    step = rng.choice([1] * 8 + [2, 3, 16]) if widths["counter"] >= 12 else 1
    ids = rng.sample(range(min(2 ** widths.get("source", 1), rng.choice([16, 60000]))), sources)
    total = rng.randrange(300, 1200)
    top = 2 ** widths["counter"]
    counters = [rng.choice([0, rng.randrange(top), top - step * rng.randrange(1, 40)]) % top for _ in ids]
    takes_turns, loss, jitter = rng.random() < 0.5, rng.choice([0, 0.005, 0.02, 0.05]), rng.choice([0, 0.2])
    rate, start = rng.choice([1e6, 40e6, 62.5e6, 125e6]), rng.getrandbits(30)

    frames, made = [], [0] * sources
    for index in range(total):
        source = index % sources if takes_turns else rng.randrange(sources)
        units = rng.randint(most // 8, most) if varies else fixed
        values = {"counter": counters[source] + step * made[source], "source": ids[source], "zero": 0,
                  "length": units + (header // unit if counts_header else 0),
                  "time": start + int((index + rng.uniform(0, jitter)) * 1e-3 * rate * 1.00001)}
        frame = b""
        for (size, fields), constant in zip(words, constants):
            word = 0
            for name, width in reversed(fields):
                value = rng.getrandbits(64) if name == "noise" else values.get(name, constant)
                word = word << width | value % 2 ** width
            frame += word.to_bytes(size, order)
        if rng.random() >= loss:
            frames.append((index, source, made[source], frame.ljust(header, b"\0") + payload(units * unit)))
        made[source] += 1

    cut = b""
    if not is_capture and rng.random() < 0.3:
        cut = frames.pop(0)[3]
        cut = cut[rng.randrange(header, len(cut)):]
    numbers = [[number for _, own, number, _ in frames if own == source] for source in range(sources)]
    if is_capture:
        # Each datagram arrives at its own time, so that a lost one leaves a gap.
        whole = pcap([])
        for index, _, _, frame in frames:
            whole += struct.pack("<II", 10**9 + index // 1000, index % 1000 * 1000) + pcap([frame])[32:]
    else:
        whole = cut + b"".join(frame for *_, frame in frames)
    about = {"order": order, "capture": is_capture, "words": words, "unit": unit, "payload": kind,
             "step": step, "size": len(frames[0][3]), "cut": len(cut), "turns": takes_turns, "rate": rate}
    return Dump(whole, len(frames), sources, sum(own[-1] - own[0] + 1 - len(own) for own in numbers), about)
