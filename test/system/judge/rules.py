"""What must hold after a trial. Each function asserts one rule."""

from collections import Counter

from judge.scenario import KEPT_PARTS, TRIGGER_KEYS, WINDOW_TICKS
from judge.stored import Stored
from support import weir

# Each of these counts frames that reached the host and were not stored. A datagram holds one frame here.
NOT_STORED = {"kernel_drops", "pool_full", "too_large", "dead_lettered", "late", "evicted", "malformed",
              "receiver_gone", "queue_full", "filtered", "paused_frames", "repeated", "unwritten"}


class Evidence:
    def __init__(self, trial):
        self.scenario, self.history, self.results = trial.scenario, trial.history, trial.results
        # A store may die before it has begun a file.
        files = [path for disk in trial.disks.values() for path in disk.glob("run-*/*.weir*")]
        self.folders = {path.parent for path in files}
        self.sent = [frame for board in self.scenario.boards for frame in board.frames]
        self.stored = Stored(files, self.sent)
        self.absent = Counter(self.sent) - Counter(self.stored.frames)
        self.losses = [loss | {"node": name} for name, result in self.results.items()
                       for loss in result.report["losses"]]
        self.a_store_died = len(self.results) < len(self.scenario.nodes)

    def count(self, *kinds, **where):
        return sum(loss["count"] for loss in self.losses
                   if loss["kind"] in kinds and where.items() <= loss.items())

    def lost_frames(self):
        """Whether anything but a stage's choice took frames away."""
        return self.count(*NOT_STORED - {"filtered", "repeated"}) != 0


def every_node_ends_in_order(evidence):
    for name, result in evidence.results.items():
        report = result.report
        assert (report["complete"], report["balanced"], report["errors"]) == (True, True, []), name
        effects = {loss["effect"] for loss in report["losses"]}
        quality = "failed" if "failed" in effects else "degraded" if "degraded" in effects else "good"
        assert (report["quality"], result.status) == (quality, int(quality == "failed")), name


def no_frame_is_stored_more_often_than_it_came(evidence):
    assert not Counter(evidence.stored.frames) - Counter(evidence.sent)


def every_frame_is_stored_or_counted_once(evidence):
    absent, counted = evidence.absent.total(), evidence.count(*NOT_STORED)
    # A builder counts slices, each of which holds a frame or more.
    slices = evidence.count(*NOT_STORED, device="builder")
    assert absent >= counted if slices else absent == counted, f"{absent} frames are absent"


def frames_keep_their_order(evidence):
    if evidence.scenario.holder is None:
        for board in evidence.scenario.boards:
            cards, rest = {card.number for card in board.cards}, iter(board.frames)
            assert all(frame in rest for frame in evidence.stored.frames if frame.card in cards)


def loss_before_the_host_is_counted(evidence):
    for node in evidence.scenario.tier(0):
        for board in node.boards:
            where = {"node": node.name, "device": board.name}
            missing = sum(card.missing for card in board.cards)
            # A garbled counter leaves a hole in the count. The kernel's drops can hide the board's faults.
            most = missing + sum(card.garbled for card in board.cards)
            if not evidence.count("kernel_drops", **where) or not evidence.scenario.faults:
                assert missing <= evidence.count("missing", **where) <= most, f"{missing} missing: {where}"


def nothing_is_lost_where_there_is_room_and_time(evidence):
    scenario = evidence.scenario
    if not scenario.cramped and scenario.patient and not scenario.faults:
        assert not evidence.count(*NOT_STORED - {"filtered", "paused_frames"})


def a_healthy_run_is_good(evidence):
    scenario = evidence.scenario
    # A pause may fall inside an image.
    cuts_images = scenario.holder == "assembler" and evidence.count("paused_frames")
    if scenario.patient and not (scenario.faults or scenario.cramped or cuts_images):
        assert {result.report["quality"] for result in evidence.results.values()} == {"good"}


def filters_and_triggers_keep_what_they_should(evidence):
    scenario = evidence.scenario
    wanted = [frame for frame in evidence.sent if not scenario.filters or frame.part in KEPT_PARTS]
    assert set(evidence.stored.frames) <= set(wanted)
    if scenario.holder == "trigger" and not scenario.shared_trigger:
        triggers = [frame for frame in wanted if frame.key in TRIGGER_KEYS and frame.part == 0]
        steady = scenario.patient and not {"clock", "restart"} & set(scenario.faults)
        wanted = [frame for frame in wanted for trigger in triggers if frame == trigger or (
            steady and frame.card == trigger.card and abs(frame.ticks - trigger.ticks) <= WINDOW_TICKS)]
    if not evidence.lost_frames():
        assert not set(wanted) - set(evidence.stored.frames)


def only_what_belongs_together_is_joined(evidence):
    for key, parts in evidence.stored.images:
        assert all((frame.key, frame.part) == (key, part) for part, frame in parts.items())
        assert len({(frame.card, frame.acquisition) for frame in parts.values()}) == 1
    for index, width, frames in evidence.stored.slices:
        assert all(frame.ticks * 1000 // width == index for frame in frames)


def the_recordings_tell_the_same(evidence):
    found = weir("inspect", *evidence.folders, "--json").json()
    assert found["frames"] == evidence.stored.count
    qualities = [result.report["quality"] for result in evidence.results.values()]
    if len(qualities) == 1 and not evidence.a_store_died:
        report, = (result.report for result in evidence.results.values())
        assert (found["quality"], sorted(found["losses"], key=str)) == (
            report["quality"], sorted(report["losses"], key=str))
    elif not evidence.a_store_died:
        assert found["quality"] == max(qualities, key=["good", "degraded", "failed"].index)


RULES = [every_node_ends_in_order, no_frame_is_stored_more_often_than_it_came,
         every_frame_is_stored_or_counted_once, frames_keep_their_order, loss_before_the_host_is_counted,
         nothing_is_lost_where_there_is_room_and_time, a_healthy_run_is_good,
         filters_and_triggers_keep_what_they_should, only_what_belongs_together_is_joined,
         the_recordings_tell_the_same]
