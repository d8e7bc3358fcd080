"""The kafka sink against librdkafka's mock cluster, read back with kcat."""

import ctypes
import hashlib
import json
import os
import signal
import struct
import subprocess

import pytest

from nodes import board, stored
from support import SAMPLES, TIMEOUT, Node, run_node, weir, write_config
from timed import LiveBoard

# A sanitizer build has no modules.
pytestmark = pytest.mark.unsanitized
PRODUCE, UNKNOWN_TOPIC, MESSAGE_TOO_LARGE = 0, 3, 10


class Cluster:
    def __init__(self):
        self._library = library = ctypes.CDLL("librdkafka.so.1")
        library.rd_kafka_new.restype = library.rd_kafka_mock_cluster_new.restype = ctypes.c_void_p
        library.rd_kafka_mock_cluster_bootstraps.restype = ctypes.c_char_p
        self._client = ctypes.c_void_p(library.rd_kafka_new(0, None, ctypes.create_string_buffer(512), 512))
        self._cluster = ctypes.c_void_p(library.rd_kafka_mock_cluster_new(self._client, 1))
        self.brokers = self.call("cluster_bootstraps").decode()
        self.call("topic_create", b"frames", 4, 1)

    def call(self, name, *arguments):
        return getattr(self._library, f"rd_kafka_mock_{name}")(self._cluster, *arguments)

    def close(self):
        self.call("cluster_destroy")
        self._library.rd_kafka_destroy(self._client)

    def records(self):
        """Each as its number, partition, key and value."""
        command = ["kcat", "-C", "-b", self.brokers, "-t", "frames", "-eq", "-f", "%p %k %h\n%R%s"]
        data = subprocess.check_output(command, timeout=TIMEOUT)
        found, at = [], 0
        while at < len(data):
            end = data.index(b"\n", at)
            partition, key, headers = data[at:end].decode().split(" ")
            number = dict(each.split("=") for each in headers.split(","))["weir-key"].split(":")[1]
            at = end + 5 + struct.unpack_from(">I", data, end + 1)[0]
            found.append((int(number), partition, key, data[end + 5:at]))
        return found


@pytest.fixture(name="cluster")
def cluster_fixture():
    cluster = Cluster()
    yield cluster
    cluster.close()


def node(brokers, source, **keys):
    sink = {"type": "kafka", "brokers": brokers, "topic": "frames", **keys}
    return {"devices": {"board": source, "farm": sink}, "links": [{"from": "board", "to": "farm"}]}


def test_a_real_capture_comes_back_intact_and_each_source_in_order(tmp_path, cluster, samples):
    entry = json.loads((SAMPLES / "expected.json").read_text())[0]
    source = {"type": "readout", "format": entry["format"],
              "driver": {"type": "sim", "replay": samples / entry["file"], "udp_port": entry["udp_port"]}}
    cluster.call("broker_set_down", 1)
    with Node(tmp_path, node(cluster.brokers, source)) as running:
        status = running.wait_for(lambda status: "no Kafka broker" in str(status["devices"]["farm"]))
        assert stored(status, "farm") == 0
        cluster.call("broker_set_up", 1)
        report = running.wait().expect(0).report
    records = cluster.records()
    assert report["balanced"] and stored(report, "farm") == len(records) == entry["frames"]
    assert hashlib.sha256(b"".join(each[3] for each in sorted(records))).hexdigest() == entry["frames_sha256"]
    for each in entry["sources"]:
        own = [record for record in records if record[2] == f"test/board/fec={each['id']['fec']}"]
        assert len(own) == each["frames"] and own == sorted(own) and len({record[1] for record in own}) == 1


def test_an_outage_and_kills_of_the_sink_lose_nothing(tmp_path, cluster):
    source = board("1 kHz", size=64, sources=8)
    with Node(tmp_path, node(cluster.brokers, source, properties={"compression.type": "lz4"})) as running:
        def progress(device):
            goal = stored(running.status(), device) + 200
            running.wait_for(lambda status: stored(status, device) > goal)

        progress("farm")
        cluster.call("broker_set_down", 1)
        progress("board")
        cluster.call("broker_set_up", 1)
        for _ in range(2):
            progress("farm")
            os.kill(running.pid_of("farm"), signal.SIGKILL)
        progress("farm")
        report = running.stop().expect(0).report
    assert report["balanced"] and stored(report, "farm") == stored(report, "board")
    assert {each[0] for each in cluster.records()} == set(range(stored(report, "board")))


def test_trouble_ends_with_an_outage_though_no_frame_comes(tmp_path, cluster):
    cluster.call("broker_set_down", 1)
    with Node(tmp_path, node(cluster.brokers, LiveBoard().config)) as running:
        running.wait_for(lambda status: status["devices"]["farm"].get("trouble"))
        cluster.call("broker_set_up", 1)
        running.wait_for(lambda status: not status["devices"]["farm"].get("trouble"))


def test_a_broker_that_hangs_is_trouble(tmp_path, cluster):
    patient = {"socket.timeout.ms": 300000}
    with Node(tmp_path, node(cluster.brokers, board("100 Hz"), properties=patient)) as running:
        running.wait_for(lambda status: stored(status, "farm"))
        cluster.call("broker_set_rtt", 1, 600000)
        running.wait_for(lambda status: "none has answered" in str(status["devices"]["farm"]))


def test_a_frame_that_the_broker_refuses_fails_the_run(tmp_path, cluster):
    cluster.call("push_request_errors", PRODUCE, ctypes.c_size_t(1), MESSAGE_TOO_LARGE)
    config = node(cluster.brokers, board(frames=1))
    result = run_node(tmp_path, config, "--set=supervision.restarts=0", expect=1)
    assert "max.message.bytes" in result.stderr
    assert stored(result.report, "farm") == 0


def test_a_missing_topic_is_named_and_its_frames_wait_for_it(tmp_path, cluster):
    cluster.call("topic_set_error", b"frames", UNKNOWN_TOPIC)
    with Node(tmp_path, node(cluster.brokers, board(frames=5))) as running:
        status = running.wait_for(lambda status: status["devices"]["farm"].get("trouble"))
        assert "topic 'frames' does not exist" in status["devices"]["farm"]["trouble"]
        cluster.call("topic_set_error", b"frames", 0)
        assert stored(running.wait().expect(0).report, "farm") == 5


@pytest.mark.parametrize("source", [
    board(size="2 MiB"), board(size="1 MiB"),
    {"type": "readout", "driver": {"type": "tcp", "connect": "127.0.0.1:1"},
     "format": {"byte_order": "big", "header": 0, "length": 2**21}}])
def test_frames_above_kafkas_limit_are_refused_until_a_higher_one_is_stated(tmp_path, source):
    def check(expect, **keys):
        config = write_config(tmp_path, node("127.0.0.1:1", source, **keys))
        return weir("check", config, expect=expect).stderr

    assert "Kafka's usual limit" in check(2)
    assert "message.max.bytes: " in check(2, properties={"linger.ms": 1})
    assert "'message.max.bytes' is 500,000 bytes" in check(2, properties={"message.max.bytes": 500000})
    check(0, properties={"message.max.bytes": 3 * 2**20})
    (tmp_path / "limits").write_text("message.max.bytes=3000000")
    check(0, properties_file="limits")


def test_a_file_of_properties_stays_out_of_the_report(tmp_path, cluster):
    (tmp_path / "secret").write_bytes(b"\xef\xbb\xbf# ours\r\nclient.id = hunter2\r\n\r\nlinger.ms=1")
    result = run_node(tmp_path, node(cluster.brokers, board(frames=5), properties_file="secret"), expect=0)
    assert len(cluster.records()) == 5 and "hunter2" not in json.dumps(result.report)


@pytest.mark.parametrize("keys, complaint", [
    ({"properties": {"lingr.ms": 5}}, "No such configuration property"),
    ({"properties": {"acks": 0}}, "acknowledges nothing"),
    ({"properties": {"acks": "00", "enable.idempotence": False}}, "acknowledges nothing"),
    ({"properties": {"acks": 1}}, "needs 'enable.idempotence: false'"),
    ({"brokers": "127.0.0.1:9o92"}, "as HOST:PORT"),
    ({"properties": {"queue.buffering.max.messages": 1}}, "weir sets the property"),
    ({"topic": "a b"}, "a Kafka topic is")])
def test_what_cannot_work_is_refused_with_its_place(tmp_path, keys, complaint):
    config = node(source=board(), **{"brokers": "127.0.0.1:1", **keys})
    stderr = weir("check", write_config(tmp_path, config), expect=2).stderr
    assert complaint in stderr and "node.yaml:" in stderr
