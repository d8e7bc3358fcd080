"""Draws the boards, the nodes and the misfortunes of one seed."""

from dataclasses import dataclass, field
from random import Random

from judge.board import FAULTS, FORMAT, PARTS, Board

# The boards send their frames in this many steps, and each misfortune comes before one of them.
STEPS = 100
WINDOW_TICKS = 3000
TRIGGER_KEYS = [3, 11, 12, 30]
KEPT_PARTS = [0, 3]
# Each layout gives the number of nodes that have boards, and the nodes behind those, tier by tier.
LAYOUTS = {"alone": (1, []), "store": (1, [1]), "two stores": (1, [2]), "two senders": (2, [1]),
           "chain": (1, [1, 1]), "farm": (1, [2, 1]), "mesh": (2, [2]), "builders": (2, [2]),
           "builder": (2, [1])}


@dataclass
class PlannedNode:
    name: str
    tier: int
    boards: list = field(default_factory=list)
    # Each is a name from stage_devices().
    stages: list = field(default_factory=list)
    records: bool = False


@dataclass
class Misfortune:
    step: int
    kind: str
    # Numbers below 1 that choose the node and the device among those that are there.
    node: float
    device: float
    steps: int


class Scenario:
    def __init__(self, seed):
        self.seed = seed
        random = Random(seed)
        self.layout = random.choice(["alone", "alone", *LAYOUTS])
        self.faults = random.sample(FAULTS, random.choice([0, 0, 1, 2, len(FAULTS)]))
        self.size = random.choice([64, 200, 1024, 8000])
        # With little room, a misfortune makes the node lose frames, which it must then count.
        self.cramped = random.random() < 0.2
        # A stage that is not patient decides without the frames that a misfortune holds up.
        self.patient = random.random() < 0.8
        self._draw_nodes(random)
        self._draw_stages(random)
        kinds = ["kill"] * 6 + ["hang", "freeze", "freeze", "pause", "pause", "full disk"]
        kinds += ["store dies"] * 2 * (self.layout in ("two stores", "mesh") and not self.holder)
        self.misfortunes = [
            Misfortune(random.randrange(STEPS), random.choice(kinds), random.random(), random.random(),
                       random.randint(2, 40)) for _ in range(random.choice([0, 1, 2, 4, 8]))]

    def _draw_nodes(self, random):
        senders, tiers = LAYOUTS[self.layout]
        self.nodes = [PlannedNode(f"t{tier}n{index}", tier, records=tier == len(tiers))
                      for tier, count in enumerate([senders, *tiers]) for index in range(count)]
        cards = iter(range(1, 100))
        for node in self.tier(0):
            for index in range(random.choice([1, 1, 2])):
                numbers = [next(cards) for _ in range(random.choice([1, 1, 2]))]
                kind = random.choice(["udp", "udp", "tcp", "file"])
                node.boards.append(Board(random, f"board{index}", kind, numbers, self.size, self.faults))
        self.boards = [board for node in self.nodes for board in node.boards]

    def _draw_stages(self, random):
        """The nodes of a tier are equal. One tier may have a stage that holds frames."""
        builds = self.layout.startswith("builder")
        self.holder = "slicer" if builds else random.choice([None, None, "assembler", "slicer", "trigger"])
        # Only a node that gets every frame of its boards can join them.
        whole = [tier for tier in range(self.nodes[-1].tier + 1)
                 if all(len(self.tier(earlier)) == 1 for earlier in range(1, tier + 1))]
        holding_tier = 0 if builds else random.choice(whole)
        self.shared_trigger = self.holder == "trigger" and self.layout == "farm" and random.random() < 0.7
        holding_tier = 1 if self.shared_trigger else holding_tier
        self.filters = self.holder != "assembler" and random.random() < 0.25
        for tier in range(self.nodes[-1].tier + 1):
            stages = ["filter"] * (self.filters and tier == 0)
            stages += random.sample(["relay", "workers"], random.choice([0, 0, 1, 2]))
            stages += [self.holder] * bool(self.holder and tier == holding_tier)
            stages += ["builder"] * (builds and tier == 1)
            stages += ["compress"] * (self.tier(tier)[0].records and random.random() < 0.2)
            for node in self.tier(tier):
                # A node in the middle needs a device between its two links.
                node.stages = stages or ["relay"] * (tier > 0 and not node.records)

    def tier(self, tier):
        return [node for node in self.nodes if node.tier == tier]

    def stage_devices(self, stage):
        timeout = {"timeout": "30 s" if self.patient else "300 ms"}
        when = {"card": {"min": 0}} if self.shared_trigger else {"key": TRIGGER_KEYS, "part": 0}
        window = f"{WINDOW_TICKS} us"
        holders = {
            "assembler": {"key": "key", "index": "part", "parts": PARTS, "per": ["card"]},
            "slicer": {"width": "10 ms"},
            "trigger": {"before": window, "after": window, "when": when},
            "builder": {"sources": len(self.tier(0))}}
        if stage in holders:
            return {stage: {"type": stage, **holders[stage], **timeout, "buffer": "48 MiB"}}
        if stage == "workers":
            return {"worker0": {"type": "relay"}, "worker1": {"type": "relay"}}
        keys = {"filter": {"keep": {"part": KEPT_PARTS}}, "compress": {"codec": "lz4"}}
        return {stage: {"type": stage, **keys.get(stage, {})}}

    def config(self, node, drivers, directory, endpoints):
        """`drivers` has an entry for each of its boards, and `endpoints` one for each node behind those."""
        pool = {"pool": {"size": "1 MiB" if self.cramped else "16 MiB"}}
        devices = {name: {"type": "readout", "driver": driver, "format": FORMAT, **pool}
                   for name, driver in drivers.items()}
        hops = [list(devices) or [endpoints[node.name]]]
        for stage in node.stages:
            devices |= self.stage_devices(stage)
            hops.append(list(self.stage_devices(stage)))
        if node.records:
            devices["disk"] = {"type": "recorder", "directory": str(directory), "rotate": {"size": "1 MiB"}}
        hops.append(["disk"] if node.records else [endpoints[each.name] for each in self.tier(node.tier + 1)])
        links = [{"from": senders, "to": receivers, "pattern": "push"}
                 for senders, receivers in zip(hops, hops[1:])]
        if node.tier > 0:
            links[0]["senders"] = len(self.tier(node.tier - 1))
            if self.holder in node.stages:
                links[0]["format"] = FORMAT
        if self.layout == "builders" and not node.records:
            links[-1]["route_by"] = "index"
        return {"devices": devices, "links": links, "supervision": {"heartbeat": "1500 ms"}}

    def __str__(self):
        nodes = [f"{node.name}: {[(board.kind, len(board.cards)) for board in node.boards]} {node.stages}"
                 for node in self.nodes]
        return (f"seed {self.seed}: {self.layout}; {'; '.join(nodes)}; size {self.size}; "
                f"faults {self.faults}; cramped {self.cramped}; patient {self.patient}")
