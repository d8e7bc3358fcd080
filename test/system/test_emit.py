"""`weir emit` into the `udp` and `tcp` drivers, on loopback."""

import contextlib
import json
import re
import signal
import socket
import subprocess

import pytest

from support import SAMPLES, TIMEOUT, WEIR, Node, weir, write_config
from test_samples import ENTRIES, chain, counts, exported_digest

CAPTURES = [name for name in ENTRIES if ".pcap" in name]
STREAMS = [name for name in ENTRIES if name not in CAPTURES]


def receiver(folder, description, **driver):
    return Node(folder, chain(board={"type": "readout", "driver": driver, "format": description}))


def through_udp(folder, description, *arguments, host="127.0.0.1", malformed=0, **driver):
    """What emit says that it sent, and the receiver's report. The socket buffer holds all of it."""
    with receiver(folder, description, type="udp", listen=f"{host}:0", **driver) as node:
        port = node.wait_for_log(r"listening on UDP \S+:(\d+)")[1]
        node.wait_for(lambda status: status["state"] == "running")
        sent = weir("emit", *arguments, "--to", f"udp://{host}:{port}", "--rate", "4 MB/s", "--json",
                    expect=0).json()
        node.wait_for(lambda status: (status["devices"]["board"]["frames_in"],
                                      status["devices"]["board"]["malformed"]) == (sent["frames"], malformed))
        return sent, node.stop().expect(0).report


@contextlib.contextmanager
def server(*arguments):
    command = [WEIR, "emit", *map(str, arguments), "--to", "tcp://127.0.0.1:0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process, int(re.search(r"TCP 127.0.0.1:(\d+)", process.stderr.readline())[1])
        finally:
            process.kill()


def report_of(process):
    output = process.communicate(timeout=TIMEOUT)[0]
    assert process.returncode == 0
    return json.loads(output)


def assert_as_expected(folder, entry, sent, report):
    assert sent["frames"] == entry["frames"]
    assert counts(report["sources"]) == counts(entry["sources"])
    assert exported_digest(folder) == entry["frames_sha256"]


@pytest.mark.parametrize("name", [*CAPTURES, "vdif/sample.vdif"])
def test_a_sample_gives_its_counts_and_bytes_through_udp(samples, tmp_path, name):
    entry = ENTRIES[name]
    port = ["--udp-port", entry["udp_port"]] if "udp_port" in entry else []
    sent, report = through_udp(tmp_path, entry["format"], SAMPLES / name, *port, "--format",
                               json.dumps(entry["format"]).strip('"'), malformed=entry["malformed"])
    assert_as_expected(tmp_path, entry, sent, report)


@pytest.mark.parametrize("name", STREAMS or ["none"])
def test_a_raw_stream_gives_its_counts_and_bytes_through_tcp(samples, tmp_path, name):
    entry = ENTRIES[name]
    with server(SAMPLES / name, "--format", json.dumps(entry["format"]).strip('"')) as (process, port):
        driver = {"type": "tcp", "connect": f"127.0.0.1:{port}", "reconnect": False}
        with receiver(tmp_path, entry["format"], **driver) as node:
            assert_as_expected(tmp_path, entry, report_of(process), node.wait().expect(0).report)


@pytest.mark.quick
def test_faults_from_flags_and_a_nodes_file_show_in_the_receivers_report(tmp_path):
    driver = {"type": "sim", "generate": {"size": 200}, "faults": {"swap": {"at": 40}}}
    config = write_config(tmp_path, chain(adc={"type": "readout", "driver": driver}))
    sent, report = through_udp(tmp_path, "sim", config, "--frames", 100, "--fault", "drop=3,7", "--fault",
                               "truncate=20", "--set", "faults.repeat.at=30", malformed=1)
    assert {name: count for name, count in sent["injected"].items() if count} == {
        "drop": 2, "repeat": 1, "swap": 1, "truncate": 1}
    assert [report["sources"][0][key] for key in ("missing", "repeated", "reordered")] == [3, 1, 1]


def test_it_sends_to_a_multicast_group(tmp_path):
    _, report = through_udp(tmp_path, "sim", "--generate", "--frames", 50, "--interface", "lo", "--ttl", 0,
                            host="239.7.7.9", interface="lo")
    assert report["sources"][0]["frames"] == 50


def test_a_disconnect_closes_the_connection_and_the_next_client_gets_the_rest():
    sizes = []
    with server("--generate", "--frames", 30, "--size", 100, "--fault", "disconnect=10") as (process, port):
        for _ in range(2):
            with socket.create_connection(("127.0.0.1", port), TIMEOUT) as client:
                sizes.append(len(client.makefile("rb").read()))
        sent = report_of(process)
    assert (sizes, sent["connections"], sent["injected"]["disconnect"]) == ([1000, 2000], 2, 1)


def test_ctrl_c_stops_it_with_no_client_and_with_one_that_does_not_read():
    with server("--generate") as (process, _):
        process.send_signal(signal.SIGINT)
        assert report_of(process)["frames"] == 0
    with server("--generate") as (process, port), socket.create_connection(("127.0.0.1", port)) as client:
        assert client.recv(1)
        process.send_signal(signal.SIGINT)
        assert report_of(process)["connections"] == 1


@pytest.mark.parametrize("arguments, message", [
    (["--generate", "--size", "70000"], "does not fit a UDP datagram"),
    ([__file__], "say with --format"),
    ([], "name the files to play"),
    (["--generate", "--fault", "dorp=1"], "did you mean 'drop'"),
    (["--generate", "--fault", "drop=101%"], "from 0% to 100%"),
])
def test_a_mistake_is_refused(arguments, message):
    with socket.socket(type=socket.SOCK_DGRAM) as own:
        own.bind(("127.0.0.1", 0))
        to = f"udp://127.0.0.1:{own.getsockname()[1]}"
        assert message in weir("emit", *arguments, "--to", to, expect=2).stderr


def test_there_is_no_default_destination():
    assert "--to is required" in weir("emit", "--generate", "--frames", 0, expect=2).stderr
    assert "both the host" in weir("emit", "--generate", "--frames", 0, "--to", "udp://0", expect=2).stderr
