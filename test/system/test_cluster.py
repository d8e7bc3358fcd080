"""Many nodes, each in a network namespace of its own."""

import pytest

from events import events
from namespaces import Network
from nodes import board, stored
from support import run_node, weir
from timed import DISK, file_board, frame

pytestmark = pytest.mark.unsanitized
PORT = 5555
PATIENT = "10 min"


def endpoints(hosts):
    return [f"tcp://{host.address}:{PORT}" for host in hosts]


def exported(target, *folders, status=0):
    """The frames of `board()`, whatever the order of their streams."""
    weir("export", *folders, "--to", "raw", "-o", target, expect=status)
    data = target.read_bytes()
    return sorted(data[at:at + 256] for at in range(0, len(data), 256))


def test_partitions_loss_and_dead_recorder_nodes_lose_and_repeat_nothing(tmp_path):
    beat = {"heartbeat": "300 ms"}
    with Network() as network:
        hosts = [network.add_host() for _ in range(3)]

        def start_store(i):
            links = [{"from": f"tcp://*:{PORT}", "to": "disk", "senders": 3, **beat}]
            config = {"name": f"store{i}", "allow_from": "any", "devices": {"disk": DISK}, "links": links}
            return hosts[i].start(tmp_path / f"store{i}", config)

        def progress(*nodes):
            for node in nodes:
                goal = stored(node.status()) + 300
                node.wait_for(lambda status: stored(status) > goal)

        stores = [start_store(i) for i in range(3)]
        links = [{"from": "board", "to": endpoints(hosts), "pattern": "push", **beat}]
        readouts = [network.add_host().start(tmp_path / name, {
            "name": name, "devices": {"board": board("3 kHz")}, "links": links}) for name in ("a", "b")]
        progress(*stores)

        def catch_up():
            """All that has been read so far is acknowledged, so no frame is stuck at a receiver."""
            for node in readouts:
                goal = stored(node.status(), "board") + 300
                node.wait_for(lambda status: stored(status, "board.out.0") > goal)

        for cut in (hosts[0], readouts[0].host):
            cut.cut_off()
            readouts[0].wait_for(lambda status: status["devices"]["board.out.0"].get("trouble")
                                 or cut is hosts[0])
            progress(stores[1], stores[2])
            cut.heal()
            progress(stores[0])
        hosts[1].lose(10)
        for i in (2, 0):
            stores[i].kill()
            catch_up()
            stores[i] = start_store(i)
            progress(stores[i])
        hosts[1].heal()
        hosts[2].cut_off()
        catch_up()
        reports = [node.stop().expect(0).report for node in readouts]
        # The store that is cut off never hears that its senders have ended.
        stores[2].wait_for(lambda status: status["devices"]["disk.in.0"]["lost_senders"] == 2)
        assert all(node.stop().expect(status).report["balanced"] for node, status in zip(stores, (0, 0, 1)))

    wanted = []
    for name, report in zip("ab", reports):
        frames = stored(report, "board")
        assert report["balanced"] and stored(report, "board.out.0") == frames
        calm = {"devices": {"board": board(frames=frames), "disk": DISK},
                "links": [{"from": "board", "to": "disk"}]}
        run_node(tmp_path / f"calm-{name}", calm, expect=0)
        wanted += exported(tmp_path / f"{name}.raw", tmp_path / f"calm-{name}" / "data")
    # The dead nodes have left unfinished files.
    assert exported(tmp_path / "all.raw", *tmp_path.glob("store*/data/run-*"), status=1) == sorted(wanted)


def test_32_nodes_build_whole_events_on_4_builders(tmp_path):
    nodes, slices = 32, 100
    beat = {"heartbeat": "30 s"}

    def frames(node, index):
        return [frame(index * 1000 + tick, flag=node) for tick in (node, 500 + node)]

    with Network() as network:
        hosts = [network.add_host() for _ in range(4)]
        stage = {"type": "builder", "sources": nodes, "timeout": PATIENT}
        links = [{"from": f"tcp://*:{PORT}", "to": "events", "senders": nodes, **beat},
                 {"from": "events", "to": "disk"}]
        builders = [host.start(tmp_path / f"builder{i}", {
            "allow_from": "10.77.0.0/16",
            "name": f"builder{i}", "devices": {"events": stage, "disk": DISK}, "links": links})
            for i, host in enumerate(hosts)]
        for node in builders:
            node.wait_for(lambda status: status["state"] == "running")
        slicer = {"type": "slicer", "width": "1 us", "timeout": PATIENT, "max_size": "64 KiB",
                  "buffer": "8 MiB"}
        links = [{"from": "board", "to": "slices"},
                 {"from": "slices", "to": endpoints(hosts), "pattern": "push", "route_by": "index",
                  "reroute_after": PATIENT, **beat}]
        readouts = []
        for i in range(nodes):
            source = file_board(tmp_path / f"in{i}", [each for n in range(slices) for each in frames(i, n)])
            devices = {"board": {**source, "pool": {"size": "2 MiB"}}, "slices": slicer}
            config = {"name": f"node{i:02}", "devices": devices, "links": links}
            readouts.append(network.add_host().start(tmp_path / f"node{i}", config))
        sent = [node.wait().expect(0).report for node in readouts]
        built = [node.wait().expect(0).report for node in builders]

    assert all(report["balanced"] and report["complete"] for report in sent + built)
    assert sum(stored(report, "slices.out.0") for report in sent) == nodes * slices
    assert sum(report["devices"]["events"]["frames_in"] for report in built) == nodes * slices
    for i in range(4):
        found = [(event.index, event.missing, [(part.node, part.frames) for part in event.slices])
                 for event in events(tmp_path / f"builder{i}")]
        assert found == [(index, 0, [(f"node{n:02}", frames(n, index)) for n in range(nodes)])
                         for index in range(i, slices, 4)]
