"""deploy/monitoring/: the dashboards' queries on a real Prometheus and node, and the alert rules."""

import json
import math
import re
import subprocess
from urllib.parse import urlencode

import pytest
import yaml

from manual import anchors, links
from support import ROOT, Node, http_get, wait_until, weir

FOLDER = ROOT / "deploy" / "monitoring"
CASES = ROOT / "test" / "monitoring" / "alerts_test.yml"


def load(name):
    return yaml.safe_load((FOLDER / name).read_text())


DASHBOARDS = {path.name: json.loads(path.read_text()) for path in FOLDER.glob("grafana/dashboards/*.json")}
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


class Prometheus:
    def __init__(self, address):
        self.address = address

    def get(self, route, parameters):
        code, body = http_get(f"http://{self.address}/api/v1/{route}?{urlencode(parameters)}")
        assert code == 200, f"{parameters}: {body}"
        return json.loads(body)["data"]

    def query(self, text):
        """The labels of each series whose value is a number."""
        rows = self.get("query", {"query": text})["result"]
        return [row["metric"] for row in rows if math.isfinite(float(row["value"][1]))]

    def label_values(self, text):
        """Answers a variable's query as Grafana does."""
        selector, label = re.fullmatch(r"label_values\((.+), (\w+)\)", text).groups()
        return self.get(f"label/{label}/values", {"match[]": selector})


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    """Debian's server with the shipped configuration, only quicker, once it has seen a frame lost."""
    folder = tmp_path_factory.mktemp("prometheus")
    config = load("prometheus/prometheus.yml")
    config["global"].update(scrape_interval="500ms", evaluation_interval="500ms")
    (folder / "prometheus.yml").write_text(json.dumps(config))
    (folder / "alerts.yml").symlink_to(FOLDER / "prometheus" / "alerts.yml")
    log = folder / "prometheus.log"
    with Node(folder, NODE, "--idle") as node, open(log, "w") as output:
        wait_until(lambda: weir("ctl", "status", "--socket", "control", cwd=folder).status == 0)
        weir("ctl", "start", "--socket", "control", cwd=folder, expect=0)
        (folder / "nodes.yml").write_text(json.dumps([{"targets": [node.url.removeprefix("http://")]}]))
        process = subprocess.Popen(["prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=tsdb",
                                    "--web.listen-address=127.0.0.1:0"],
                                   cwd=folder, stdout=output, stderr=output)
        try:
            address = wait_until(lambda: re.search(r'"Listening on" address=(\S+)\s', log.read_text()),
                                 what=log.read_text)[1]
            wait_until(lambda: http_get(f"http://{address}/-/ready")[0] == 200, what=log.read_text)
            server = Prometheus(address)
            wait_until(lambda: server.query('ALERTS{alertname="WeirFramesLost", reason="missing"}'),
                       what="the alert for the lost frame")
            yield server
        finally:
            process.kill()
            process.wait()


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
def test_each_alert_fires_and_clears():
    promtool("check", "config", FOLDER / "prometheus" / "prometheus.yml")
    promtool("test", "rules", CASES)
    cleared = set()
    for case in yaml.safe_load(CASES.read_text())["tests"]:
        firing = [set(re.findall(r"Weir\w+", str(step["exp_samples"]))) for step in case["promql_expr_test"]]
        cleared |= set().union(*firing) - firing[-1]
    assert cleared == ALERTS.keys()


@pytest.mark.quick
def test_each_alert_has_its_entry_in_the_runbook():
    for name, rule in ALERTS.items():
        assert rule["annotations"]["runbook"] == f"docs/runbook.md#{name.lower()}"
        assert name.lower() in anchors(ROOT / "docs" / "runbook.md")
        assert f"runbook.md#{name.lower()}" in links(ROOT / "docs" / "dashboards.md")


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
        [found] = [FOLDER / (source + path.removeprefix(target)) for source, target in mounts
                   if path.startswith(target)]
        return found

    flags = dict(flag.split("=") for flag in services["prometheus"]["command"])
    config = yaml.safe_load(outside("prometheus", flags["--config.file"]).read_text())
    provisioning = "/etc/grafana/provisioning/{}/weir.yml"
    [source] = load(outside("grafana", provisioning.format("datasources")))["datasources"]
    [provider] = load(outside("grafana", provisioning.format("dashboards")))["providers"]
    assert source["url"] == "http://" + flags["--web.listen-address"]
    assert source["jsonData"]["timeInterval"] == config["global"]["scrape_interval"]
    assert outside("grafana", provider["options"]["path"]) == FOLDER / "grafana" / "dashboards"
    home = services["grafana"]["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]
    assert outside("grafana", home).is_file()
