"""The HTTP routes of a real node, read by a real Prometheus."""

import json
import os
import re
import signal
import socket
import subprocess
from contextlib import contextmanager
from urllib.parse import urlencode

import pytest

from support import Node, http_get, run_node, wait_until

SOCKET_COUNTERS = "messages", "frames", "bytes", "blocked_seconds"


def node_config(rate="20 kHz", **generate):
    """Every kind of device and link that has metrics of its own."""
    driver = {"type": "sim", "generate": {"size": 256, "sources": 2, **generate}, "rate": rate,
              "faults": {"drop": {"at": [10]}}}
    return {
        "devices": {
            "board": {"type": "readout", "driver": driver, "format": "sim"},
            "check": {"type": "verify"},
            "disk": {"type": "recorder", "directory": "data"},
            "thin": {"type": "filter", "prescale": 10},
            "bin": {"type": "discard"},
        },
        "links": [
            {"from": "board", "to": "check"},
            {"from": "check", "to": "disk"},
            {"from": "board", "to": "thin", "when_full": "drop_newest"},
            {"from": "thin", "to": "bin"},
        ],
    }


def stored(status):
    return status["devices"]["disk"]["frames_in"]


def assert_promtool_is_content(text):
    done = subprocess.run(["promtool", "check", "metrics"], input=text, capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


@contextmanager
def prometheus(folder, target):
    """Runs Debian's server on loopback, and gives a function from a query to its [(labels, value)]."""
    job = {"job_name": "weir", "scrape_interval": "200ms", "static_configs": [{"targets": [target]}]}
    (folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    log = folder / "prometheus.log"
    command = ["prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=tsdb",
               "--web.listen-address=127.0.0.1:0"]
    with open(log, "w") as output:
        server = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output)
    try:
        address = wait_until(lambda: re.search(r'"Listening on" address=(\S+)\s', log.read_text()),
                             what=log.read_text)[1]
        wait_until(lambda: http_get(f"http://{address}/-/ready")[0] == 200, what=log.read_text)

        def query(text):
            code, body = http_get(f"http://{address}/api/v1/query?{urlencode({'query': text})}")
            assert code == 200, body
            return [(row["metric"], float(row["value"][1])) for row in json.loads(body)["data"]["result"]]

        yield query
    finally:
        server.kill()
        server.wait()


def test_prometheus_scrapes_a_running_node_and_ends_up_with_the_reports_counts(tmp_path):
    with Node(tmp_path, node_config(rate="2 kHz"), "--hold") as node:
        with prometheus(tmp_path, node.url.removeprefix("http://")) as query:
            wait_until(lambda: query('increase(weir_frames_total{source=~".+"}[1m]) > 0'))
            assert query('weir_node_state{state="running"} == 1')
            assert_promtool_is_content(node.metrics().text)

            node.send_signal(signal.SIGINT)
            wait_until(lambda: query('weir_node_state{state="finished"} == 1'))
            scraped = {(name, labels["device"], labels["channel"], int(labels["index"])): value
                       for name in SOCKET_COUNTERS for labels, value in query(f"weir_socket_{name}_total")}
            frames = query("sum(weir_frames_total)")[0][1]
            assert query("min_over_time(up[1h])")[0][1] == 1
            assert query("min_over_time(weir_ledger_balanced[1h])")[0][1] == 1
        report = node.stop().expect(0).report

    reported = {(name, device, entry["channel"], entry["index"]): entry[name]
                for device, details in report["devices"].items()
                for entry in details["sockets"] for name in SOCKET_COUNTERS}
    assert len(reported) == 8 * len(SOCKET_COUNTERS)
    assert scraped == pytest.approx(reported, rel=1e-12)
    assert scraped["bytes", "disk", "in", 0] == 256 * frames == 256 * stored(report) > 0


@pytest.mark.quick
def test_hold_serves_the_final_report(tmp_path):
    with Node(tmp_path, node_config(rate="max", frames=5000), "--hold") as node:
        node.wait_for_log("holding until")
        status = node.status()
        metrics = node.metrics()
        assert node.get("/healthz") == (200, "ok\n")
        report = node.stop().expect(0).report
    assert status == report
    assert_promtool_is_content(metrics.text)
    assert metrics.total("weir_frames_total", node="test", device="board") == 4999
    assert metrics.total("weir_socket_bytes_total", device="check", direction="rx") == 4999 * 256
    assert metrics.total("weir_frames_delivered_total", device="disk") == 4999
    assert metrics.total("weir_frames_missing_total") == 1
    assert metrics.total("weir_pool_slots", state="used") == 0


def test_a_running_node_is_ready_and_shows_its_processes(tmp_path):
    with Node(tmp_path, node_config()) as node:
        wait_until(lambda: node.get("/readyz")[0] == 200)
        status = node.wait_for(stored)
        assert node.get("/healthz")[0] == 200
        assert node.get("/elsewhere")[0] == 404
        assert 'href="metrics"' in node.get("/")[1]
        assert (status["state"], status["complete"], status["balanced"]) == ("running", False, True)
        assert {device["state"] for device in status["devices"].values()} == {"running"}
        assert {device["pid"] for device in status["devices"].values()} == set(node.processes()) - {node.pid}
        assert all(0 <= source["idle_seconds"] < 60 for source in status["sources"])


def test_no_counter_falls_and_the_ledger_balances_while_devices_restart(tmp_path):
    with Node(tmp_path, node_config()) as node:
        highest = {}

        def scrape():
            metrics = node.metrics()
            assert metrics.total("weir_ledger_balanced") == 1, json.dumps(node.status()["ledger"])
            counters = {(name, str(labels)): value for name, labels, value in metrics.samples
                        if name.endswith("_total")}
            assert not [key for key in highest if counters.get(key, -1) < highest[key]]
            highest.update(counters)
            return metrics

        def scrape_while_data_flows():
            goal = scrape().total("weir_frames_delivered_total", device="disk") + 2000
            wait_until(lambda: scrape().total("weir_frames_delivered_total", device="disk") > goal)

        for device in "check", "disk", "thin", "board":
            scrape_while_data_flows()
            os.kill(node.pid_of(device), signal.SIGKILL)
            wait_until(lambda: scrape().total("weir_device_restarts_total", device=device) == 1)
        scrape_while_data_flows()
        assert node.stop().expect(0).report["balanced"]


def test_a_client_that_never_finishes_its_request_does_not_keep_the_node(tmp_path):
    with Node(tmp_path, node_config()) as node:
        node.wait_for(stored)
        with socket.create_connection(("127.0.0.1", int(node.url.rpartition(":")[2]))) as client:
            client.sendall(b"GET /metr")
            assert node.get("/healthz")[0] == 200
            node.stop().expect(0)


def test_a_port_that_is_taken_is_refused_by_name(tmp_path):
    with Node(tmp_path / "first", node_config()) as first:
        address = first.url.removeprefix("http://")
        second = run_node(tmp_path / "second", {**node_config(), "monitoring": {"listen": address}}, expect=1)
    assert f"cannot listen on {address}: address already in use" in second.stderr
