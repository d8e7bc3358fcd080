"""deploy/monitoring/: the dashboards' queries on a real Prometheus and node, and the alert rules."""

import re
import socket
import subprocess
import time

import pytest
import yaml

from manual import anchors, links
from support import ROOT, Node, wait_until, weir
from timed import LiveBoard, frame
from watchers import DASHBOARDS, MONITORING, alertmanager, shipped_prometheus

CASES = ROOT / "test" / "monitoring" / "alerts_test.yml"


def load(name):
    return yaml.safe_load((MONITORING / name).read_text())


RULES = [rule for group in load("prometheus/alerts.yml")["groups"] for rule in group["rules"]]
ALERTS = {rule["alert"]: rule for rule in RULES if "alert" in rule}

# One board loses a frame, and the other never sends.
NODE = {
    "control": {"socket": "control"},
    "devices": {
        "board": {"type": "readout", "driver": {"type": "sim", "generate": {"size": 64}, "rate": "5 kHz",
                                                "faults": {"drop": {"at": [10]}}}},
        "mute": {"type": "readout", "driver": {"type": "udp", "listen": "127.0.0.1:0"}},
        "disk": {"type": "recorder", "directory": "data"},
    },
    "links": [{"from": ["board", "mute"], "to": "disk"}],
}


def promtool(*arguments):
    done = subprocess.run(["promtool", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    """A server that has seen a frame lost."""
    folder = tmp_path_factory.mktemp("prometheus")
    with Node(folder, NODE, "--idle") as node:
        wait_until(lambda: weir("ctl", "status", "--socket", "control", cwd=folder).status == 0)
        weir("ctl", "start", "--socket", "control", cwd=folder, expect=0)
        with shipped_prometheus(folder, node) as server:
            wait_until(lambda: server.query('ALERTS{alertname="WeirFramesLost", reason="missing"}'),
                       what="the alert for the lost frame")
            yield server


def filled(text, variables):
    return re.sub(r"\$(\w+)", lambda found: variables[found[1]], text)


@pytest.mark.unsanitized
@pytest.mark.parametrize("name", ["node.json", "fleet.json"])
def test_every_query_returns_data_with_the_labels_of_its_legend(prometheus, name):
    variables = {"__rate_interval": "1m"}
    for variable in DASHBOARDS[name]["templating"]["list"]:
        if variable["type"] == "query":
            values = prometheus.label_values(filled(variable["query"], variables))
            assert len(values) == 1, variable
            variables[variable["name"]] = variable.get("allValue", values[0])

    def answered(target):
        legend = set(re.findall(r"{{(\w+)}}", target.get("legendFormat", "")))
        rows = prometheus.query(filled(target["expr"], variables))
        return rows and all(legend <= labels.keys() for labels in rows)

    def unanswered():
        return [target["expr"] for panel in DASHBOARDS[name]["panels"] for target in panel["targets"]
                if not answered(target)]

    wait_until(lambda: not unanswered(), what=unanswered)


@pytest.mark.unsanitized
def test_the_rules_evaluate_and_name_only_metrics_that_a_node_has(prometheus):
    named = {name for rule in RULES for name in re.findall(r"\bweir[_:][\w:]+", rule["expr"])}
    assert named - set(prometheus.get("label/__name__/values", {})) == set()
    assert [rule["name"] for group in prometheus.get("rules", {})["groups"] for rule in group["rules"]
            if rule["health"] == "err"] == []


@pytest.mark.unsanitized
def test_a_real_board_that_never_sent_counts_as_silent(prometheus):
    silent = ALERTS["WeirBoardSilent"]["expr"]
    wait_until(lambda: [labels["device"] for labels in prometheus.query(silent)] == ["mute"],
               what=lambda: prometheus.query(silent))


@pytest.mark.unsanitized
def test_alertmanager_delivers_an_alert_for_three_frames_lost_at_two_hertz(tmp_path):
    board = LiveBoard(sequence={"offset": 4, "size": 4})
    config = {"devices": {"board": board.config, "end": {"type": "discard"}},
              "links": [{"from": "board", "to": "end"}]}
    with (Node(tmp_path, config) as node, alertmanager(tmp_path) as (address, delivered),
          shipped_prometheus(tmp_path, node, address) as server,
          socket.socket(type=socket.SOCK_DGRAM) as wire):
        wait_until(lambda: server.query('weir_node_state{state="running"} == 1'))
        for serial in range(8):
            assert serial > 5 or not delivered
            if serial not in (2, 3, 4):
                wire.sendto(frame(serial * 500_000_000, serial=serial), board.address)
            # This is the board's pace, and no wait for weir.
            time.sleep(0.5)
        [alert] = wait_until(lambda: delivered)
        assert server.values("sum(weir_losses_total)") == [({}, 3)]
    wanted = {"alertname": "WeirFramesLost", "device": "board", "reason": "missing", "severity": "critical"}
    assert alert["status"] == "firing" and wanted.items() <= alert["labels"].items()


@pytest.mark.unsanitized
def test_each_alert_fires_and_clears():
    promtool("check", "config", MONITORING / "prometheus" / "prometheus.yml")
    promtool("test", "rules", CASES)
    cleared = set()
    for case in yaml.safe_load(CASES.read_text())["tests"]:
        firing = [set(re.findall(r"Weir\w+", str(step["exp_samples"]))) for step in case["promql_expr_test"]]
        cleared |= set().union(*firing) - firing[-1]
    assert cleared == ALERTS.keys()


@pytest.mark.quick
def test_each_alert_has_its_entry_in_the_runbook():
    for name, rule in ALERTS.items():
        assert rule["annotations"]["runbook"] == f"docs/guide/runbook.md#{name.lower()}"
        assert name.lower() in anchors(ROOT / "docs" / "guide" / "runbook.md")
        assert f"runbook.md#{name.lower()}" in links(ROOT / "docs" / "guide" / "dashboards.md")


def test_panels_have_ids_and_places_of_their_own():
    assert DASHBOARDS.keys() == {"node.json", "fleet.json"}
    for dashboard in DASHBOARDS.values():
        panels = dashboard["panels"]
        assert len({panel["id"] for panel in panels}) == len(panels)
        cells = [(place["x"] + x, place["y"] + y) for place in (panel["gridPos"] for panel in panels)
                 for x in range(place["w"]) for y in range(place["h"])]
        assert len(set(cells)) == len(cells) and max(cells)[0] < 24


def test_the_compose_file_and_the_provisioning_agree():
    services = load("compose.yaml")["services"]

    def outside(service, path):
        """The file that a container sees at `path`."""
        mounts = [volume.split(":")[:2] for volume in services[service]["volumes"]]
        [found] = [MONITORING / (source + path.removeprefix(target)) for source, target in mounts
                   if path.startswith(target)]
        return found

    flags = dict(flag.split("=") for flag in services["prometheus"]["command"])
    config = yaml.safe_load(outside("prometheus", flags["--config.file"]).read_text())
    provisioning = "/etc/grafana/provisioning/{}/weir.yml"
    [source] = load(outside("grafana", provisioning.format("datasources")))["datasources"]
    [provider] = load(outside("grafana", provisioning.format("dashboards")))["providers"]
    assert source["url"] == "http://" + flags["--web.listen-address"]
    assert source["jsonData"]["timeInterval"] == config["global"]["scrape_interval"]
    assert outside("grafana", provider["options"]["path"]) == MONITORING / "grafana" / "dashboards"
    home = services["grafana"]["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]
    assert outside("grafana", home).is_file()
