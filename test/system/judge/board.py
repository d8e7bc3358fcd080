"""A made-up board that may misbehave, and that knows the truth about every frame."""

import struct
from dataclasses import dataclass

HEADER = struct.Struct("<4sIIIIxxxxQ")
# The payload starts with the card and the frame's place among all that the card has made.
TOKEN = struct.Struct("<II")
PARTS = 4
TICKS_PER_FRAME = 1000
FAULTS = ["loss", "repeat", "reorder", "restart", "garbled", "clock"]
# Faults are this many frames apart, so that the frames around each show what it was.
SPACING = 24


def field(offset, size, **more):
    return {"offset": offset, "size": size, **more}


FORMAT = {"byte_order": "little", "header": HEADER.size, "magic": {"offset": 0, "text": "JUDG"},
          "length": field(4, 4), "max_length": 8192, "source": {"card": field(8, 4)},
          "fields": {"part": field(12, 1), "key": field(13, 3)}, "sequence": field(16, 4),
          "time": field(24, 8, rate=1_000_000)}


@dataclass(frozen=True)
class Frame:
    card: int
    serial: int
    # It changes when the board restarts.
    acquisition: int
    key: int
    part: int
    ticks: int
    data: bytes


class Card:
    """One source. `frames` are those that reach the host, in that order."""

    def __init__(self, random, number, count, size, faults):
        self.random, self.number, self.size = random, number, size
        self.frames, self.faults = [], []
        self.missing = self.garbled = 0
        self.serial = self.acquisition = self.place = 0
        self.sequence = random.choice([0, 1, 70_000, 2**32 - count // 2])
        self.ticks = 5_000_000
        while len(self.frames) < count:
            self.frames += [self.make() for _ in range(random.randint(SPACING, 4 * SPACING))]
            if faults:
                self.faults.append(random.choice(faults))
                getattr(self, f"_{self.faults[-1]}")()
        # It ends with a whole image.
        self.frames += [self.make() for _ in range(SPACING + -self.place % PARTS)]

    def make(self, sequence_error=0, ticks_error=0):
        key, part = divmod(self.place, PARTS)
        ticks = self.ticks + ticks_error
        head = HEADER.pack(b"JUDG", self.size, self.number, key << 8 | part,
                           self.sequence % 2**32 ^ sequence_error, ticks)
        token = TOKEN.pack(self.number, self.serial)
        data = head + token + self.random.randbytes(self.size - HEADER.size - TOKEN.size)
        frame = Frame(self.number, self.serial, self.acquisition, key, part, ticks, data)
        self.serial += 1
        self.place += 1
        self.sequence += 1
        self.ticks += TICKS_PER_FRAME
        return frame

    def _loss(self):
        lost = [self.make() for _ in range(self.random.choice([1, 1, 2, 3, 7, 40]))]
        self.missing += len(lost)

    def _repeat(self):
        self.frames += self.frames[-self.random.randint(1, 9):]

    def _reorder(self):
        late = self.make()
        self.frames += [self.make() for _ in range(self.random.randint(1, 9))] + [late]

    def _restart(self):
        self.acquisition += 1
        self.place = 0
        # Near its wrap, a counter that starts again cannot be told from one that skips ahead.
        self.sequence = 0 if SPACING <= self.sequence % 2**32 < 2**31 else self.sequence
        if self.random.random() < 0.5:
            self.ticks = 0

    def _garbled(self):
        self.frames.append(self.make(sequence_error=1 << self.random.randint(12, 31)))
        self.garbled += 1

    def _clock(self):
        how = self.random.choice(["wild", "ahead", "back"])
        if how == "wild":
            self.frames += [self.make(ticks_error=2**50) for _ in range(self.random.randint(1, 2))]
        elif how == "ahead":
            self.ticks += self.random.choice([2, 40, 4000]) * 1_000_000
        else:
            self.ticks = max(0, self.ticks - 3_000_000)


class Board:
    """Cards that take turns on one wire."""

    def __init__(self, random, name, kind, numbers, size, faults):
        self.name, self.kind = name, kind
        self.cards = [Card(random, number, random.randint(150, 400), size, faults) for number in numbers]
        longest = max(len(card.frames) for card in self.cards)
        self.frames = [card.frames[at] for at in range(longest) for card in self.cards
                       if at < len(card.frames)]
