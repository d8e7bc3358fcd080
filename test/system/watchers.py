"""The real programs that watch a node: Prometheus, Alertmanager and Chromium. All listen on loopback."""

import json
import math
import os
import re
import shutil
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlencode

import yaml
from selenium import webdriver
from selenium.webdriver.chrome.service import Service

from support import ROOT, http_get, wait_until

MONITORING = ROOT / "deploy" / "monitoring"
DASHBOARDS = {path.name: json.loads(path.read_text())
              for path in MONITORING.glob("grafana/dashboards/*.json")}


class Prometheus:
    def __init__(self, address):
        self.address = address

    def get(self, route, parameters):
        code, body = http_get(f"http://{self.address}/api/v1/{route}?{urlencode(parameters)}")
        assert code == 200, f"{parameters}: {body}"
        return json.loads(body)["data"]

    def values(self, text):
        """The labels and the value of each series whose value is a number."""
        result = self.get("query", {"query": text})["result"]
        rows = [(row["metric"], float(row["value"][1])) for row in result]
        return [(labels, value) for labels, value in rows if math.isfinite(value)]

    def query(self, text):
        return [labels for labels, _ in self.values(text)]

    def label_values(self, text):
        """Answers a variable's query as Grafana does."""
        selector, label = re.fullmatch(r"label_values\((.+), (\w+)\)", text).groups()
        return self.get(f"label/{label}/values", {"match[]": selector})


@contextmanager
def server(folder, *command):
    """Runs Prometheus or Alertmanager on a free port, and gives its address once it is ready."""
    log = folder / f"{command[0]}.log"
    with open(log, "w") as output:
        process = subprocess.Popen([*command, "--web.listen-address=127.0.0.1:0"], cwd=folder, stdout=output,
                                   stderr=output)
    try:
        address = wait_until(lambda: re.search(r'"Listening on" address=(\S+)\s', log.read_text()),
                             what=log.read_text)[1]
        wait_until(lambda: http_get(f"http://{address}/-/ready")[0] == 200, what=log.read_text)
        yield address
    finally:
        process.kill()
        process.wait()


@contextmanager
def shipped_prometheus(folder, node, alertmanager=None):
    """Debian's server with the shipped configuration and rules, only quicker."""
    config = yaml.safe_load((MONITORING / "prometheus" / "prometheus.yml").read_text())
    config["global"].update(scrape_interval="500ms", evaluation_interval="500ms")
    if alertmanager:
        config["alerting"] = {"alertmanagers": [{"static_configs": [{"targets": [alertmanager]}]}]}
    (folder / "prometheus.yml").write_text(json.dumps(config))
    (folder / "alerts.yml").symlink_to(MONITORING / "prometheus" / "alerts.yml")
    (folder / "nodes.yml").write_text(json.dumps([{"targets": [node.url.removeprefix("http://")]}]))
    with server(folder, "prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=tsdb") as address:
        yield Prometheus(address)


@contextmanager
def alertmanager(folder):
    """Gives its address, and the list of the alerts that it has delivered to a webhook."""
    delivered = []

    class Webhook(BaseHTTPRequestHandler):
        def do_POST(self):
            delivered.extend(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["alerts"])
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Webhook) as webhook:
        threading.Thread(target=webhook.serve_forever, args=[0.05], daemon=True).start()
        hooks = [{"url": f"http://127.0.0.1:{webhook.server_port}"}]
        (folder / "alertmanager.yml").write_text(json.dumps({
            "route": {"receiver": "shift", "group_by": ["..."], "group_wait": "0s"},
            "receivers": [{"name": "shift", "webhook_configs": hooks}]}))
        try:
            with server(folder, "prometheus-alertmanager", "--config.file=alertmanager.yml",
                        "--storage.path=alerts", "--cluster.listen-address=") as address:
                yield address, delivered
        finally:
            webhook.shutdown()


class Browser(webdriver.Chrome):
    def __init__(self, folder):
        options = webdriver.ChromeOptions()
        options.binary_location = shutil.which("chromium")
        for flag in ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
                     "--disable-background-networking", "--disable-component-update", "--no-proxy-server",
                     f"--user-data-dir={folder}/profile", *(["--no-sandbox"] if os.geteuid() == 0 else [])]:
            options.add_argument(flag)
        options.ignore_local_proxy_environment_variables()
        super().__init__(service=Service(shutil.which("chromedriver")), options=options)

    def texts(self, selector):
        return self.execute_script(
            "return [...document.querySelectorAll(arguments[0])].map(each => each.textContent)", selector)

    def shows(self, selector, text):
        wait_until(lambda: any(text in each for each in self.texts(selector)),
                   what=lambda: self.texts(selector))
