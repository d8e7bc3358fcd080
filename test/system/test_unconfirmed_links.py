"""Plain and lossy links: what they count, and that they hold nobody up."""

import pytest
import zmq

from disks import disks_fixture  # noqa: F401
from namespaces import Network
from nodes import board, stored
from peers import Peers, bound_address, channel, peers_fixture  # noqa: F401
from support import BIN_DIR, Node, run_node

ANY_PORT = "tcp://127.0.0.1:*"
DISK = {"type": "recorder", "directory": "data"}
GATEWAY = "board.out.0"


def sending(source, to, **keys):
    return {"devices": {"board": source}, "links": [{"from": "board", "to": to, "protocol": "plain", **keys}]}


def losses(report):
    return {(loss["device"], loss["kind"], loss["effect"]): loss["count"] for loss in report["losses"]}


def branch(report):
    return report["ledger"]["streams"][0]["branches"][0]


def test_what_a_plain_peer_takes_is_sent_and_not_delivered(tmp_path, peers):
    pull, address = peers.bind(zmq.PULL)
    result = run_node(tmp_path, sending(board(frames=50), address), expect=0)
    assert len({pull.recv() for _ in range(50)}) == result.report["devices"][GATEWAY]["sent"] == 50
    assert branch(result.report)["delivered"] == 0
    assert branch(result.report)["not_delivered"] == [{"device": GATEWAY, "reason": "sent", "frames": 50}]
    assert "50 sent, which nobody confirms" in result.stdout and result.report["losses"] == []


@pytest.mark.parametrize("parts", [1, 7])
def test_frames_that_are_published_to_nobody_are_counted_as_dropped(tmp_path, parts):
    config = sending(board(frames=500), "@" + ANY_PORT, pattern="pub", frames_per_message=parts)
    report = run_node(tmp_path, config, expect=0).report
    assert (report["quality"], losses(report)) == ("good", {(GATEWAY, "no_subscriber", "chosen"): 500})
    assert stored(report, GATEWAY) == 0


def test_what_a_slow_subscriber_misses_is_counted_once_at_the_gateway(tmp_path, peers):
    source = board("2 kHz", size=60000)
    config = sending(source, "@" + ANY_PORT, pattern="pub", when_full="drop_newest", queue=64)
    with Node(tmp_path, config) as node:
        subscriber = peers.open(zmq.SUB)
        subscriber.rcvhwm = 1
        subscriber.subscribe(b"")
        subscriber.connect(bound_address(node, "board", "out"))
        node.wait_for(lambda status: channel(status, "board", "out")["dropped"].get("queue_full", 0) > 20)
        report = node.stop().expect(0).report
    dropped = report["devices"][GATEWAY]["dropped"]
    assert dropped["queue_full"] >= channel(report, "board", "out")["dropped"]["queue_full"]
    assert stored(report, GATEWAY) + sum(losses(report).values()) == stored(report, "board")
    assert report["quality"] == "good"


@pytest.mark.unsanitized
@pytest.mark.parametrize("parts", [[1 << 20] * 65, [257 << 20]], ids=["many parts", "one part"])
def test_an_oversized_message_fails_the_run(tmp_path, peers, parts):
    config = {"devices": {"disk": DISK}, "links": [{"from": ANY_PORT, "to": "disk", "protocol": "plain"}]}
    with Node(tmp_path, config) as node:
        push = peers.connect(zmq.PUSH, bound_address(node, "disk", "in"))
        push.send_multipart([bytes(size) for size in parts], copy=False)
        push.send(b"next")
        node.wait_for(lambda status: stored(status) == 1)
        assert losses(node.stop().expect(1).report) == {("disk", "oversized", "failed"): 1}


@pytest.mark.unsanitized
def test_plain_sockets_notice_a_power_cut_and_work_with_the_rebooted_peer(tmp_path):
    """One socket only waits for data. The other has data under way, which keepalive does not cover."""
    def start_peers(host):
        with host.entered():
            peers = Peers()
            push, pull = peers.open(zmq.PUSH), peers.open(zmq.PULL)
            push.bind(f"tcp://{host.address}:5555")
            pull.bind(f"tcp://{host.address}:5556")
        network.callback(lambda: peers.context.destroy(linger=0))
        push.send(b"from the peer")
        assert len(pull.recv()) == 256

    def peer_counts(status):
        return [channel(status, "disk", "in")["peers"], channel(status, "board", "out")["peers"]]

    with Network() as network:
        near, far = network.add_host(), network.add_host()
        config = sending(board("100 Hz"), f"tcp://{far.address}:5556", when_full="drop_newest")
        config["devices"]["disk"] = DISK
        config["links"].append({"from": f">tcp://{far.address}:5555", "to": "disk", "protocol": "plain"})
        node = near.start(tmp_path, config)
        start_peers(far)
        node.wait_for(lambda status: stored(status) == 1 and peer_counts(status) == [1, 1])
        far.cut_off()
        node.wait_for(lambda status: peer_counts(status) == [0, 0])
        far.ip("link delete eth0")
        rebooted = network.add_host()
        rebooted.ip(f"address add {far.address}/16 dev eth0")
        rebooted.address = far.address
        near.ip("neighbour flush all")
        start_peers(rebooted)
        node.wait_for(lambda status: stored(status) == 2)


def with_lossy_branch(source, *branch, **top):
    devices = {f"lossy{place}": device for place, device in enumerate(branch)}
    links = [{"from": "board", "to": "disk"}, {"from": "board", "to": "lossy0", "when_full": "drop_newest"},
             *({"from": start, "to": end} for start, end in zip(devices, list(devices)[1:]))]
    return {"devices": {"board": source, "disk": DISK, **devices}, "links": links, **top}


def assert_good_with_chosen_drops(report, sink):
    assert report["complete"] and report["balanced"] and report["quality"] == "good"
    assert (sink, "receiver_gone", "chosen") in losses(report)


@pytest.mark.unsanitized
@pytest.mark.skipif(not list(BIN_DIR.parent.rglob("*kafka*.so")), reason="the kafka module is not built")
def test_kafka_without_a_broker_on_a_lossy_link_does_not_hold_the_end(tmp_path):
    farm = {"type": "kafka", "brokers": "127.0.0.1:1", "topic": "frames"}
    report = run_node(tmp_path, with_lossy_branch(board(frames=100), farm), expect=0).report
    assert_good_with_chosen_drops(report, "lossy0")
    assert (stored(report), losses(report)) == (100, {("lossy0", "receiver_gone", "chosen"): 100})


def test_a_full_disk_behind_a_holding_stage_on_a_lossy_branch_does_not_hold_a_stop(tmp_path, disks):
    full = {"type": "recorder", "directory": disks.make("full", "size=64k")}
    slicer = {"type": "slicer", "width": "1 ms"}
    config = with_lossy_branch(board("5 kHz"), slicer, full, supervision={"drain": "1 s"})
    with Node(tmp_path, config) as node:
        node.wait_for(lambda status: status["devices"]["lossy1"]["trouble"])
        assert_good_with_chosen_drops(node.stop().expect(0).report, "lossy1")
