"""Runs the real `weir` for the system tests.

    result = weir("inspect", path, "--json")      # .status, .stdout, .stderr, .json()
    result = run_node(tmp_path, config)           # the same, and .report
    with Node(tmp_path, config, "--hold") as node:
        node.wait_for(lambda status: status["devices"]["disk"]["frames_out"] > 0)
        result = node.stop()
"""

import json
import os
import re
import signal
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from dataclasses import dataclass
from pathlib import Path

import yaml

ROOT = Path(__file__).resolve().parents[2]
BIN_DIR = Path(os.environ.get("WEIR_BIN_DIR", ROOT / "build" / "bin")).resolve()
WEIR = BIN_DIR / "weir"
SAMPLES = ROOT.parent / "shared" / "samples"
# Only a failing test waits this long, so it can be generous to a loaded host.
TIMEOUT = 60
SANITIZER_REPORT = re.compile(r"ERROR: \w+Sanitizer|WARNING: ThreadSanitizer|: runtime error: ")


@dataclass
class Result:
    status: int
    stdout: str
    stderr: str
    # What `--report` wrote; None for other commands, and for a run that was refused.
    report: dict = None

    def __post_init__(self):
        # A device that a sanitizer ends is restarted, so the exit status may not show it.
        assert not SANITIZER_REPORT.search(self.stderr), self.stderr

    def json(self):
        return json.loads(self.stdout)

    def expect(self, status):
        """Asserts the exit status, showing all the output if it differs. None accepts any."""
        assert status in (None, self.status), f"exit status {self.status}\n{self.stdout}\n{self.stderr}"
        return self


def weir(*arguments, expect=None, timeout=TIMEOUT, program=WEIR, **options):
    """Runs one command to its end. `options` go to subprocess.run."""
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    done = subprocess.run([program, *map(str, arguments)], timeout=timeout, errors="replace", **options)
    return Result(done.returncode, done.stdout or "", done.stderr or "").expect(expect)


def expected_samples():
    """The entries of the samples' expected.json by file, or none where the samples are absent."""
    path = SAMPLES / "expected.json"
    entries = {entry["file"]: entry for entry in json.loads(path.read_text())} if path.exists() else {}
    # That file leaves out the optional counter of the Timepix3 sample.
    for chip in entries.get("tpx3/suann_socket_background_serval32.tpx3", {}).get("sources", []):
        chip.update(first_sequence=0, last_sequence=chip["frames"] - 1, missing=0, repeated=0, resets=0,
                    reordered=[1, 3, 7, 39][chip["id"]["chip"]])
    return entries


def write_config(folder, config, name="node.yaml", listen="off"):
    """Writes a dict as YAML, with a `name` and `monitoring` unless it has its own. It may hold Paths."""
    document = {"name": "test", "monitoring": {"listen": listen}, **config}
    path = Path(folder) / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(yaml.safe_dump(json.loads(json.dumps(document, default=str)), sort_keys=False))
    return path


def run_node(folder, config, *arguments, expect=None, timeout=TIMEOUT, **options):
    """Runs a node to its end. `config` is a dict or a file."""
    with Node(folder, config, *arguments, listen="off", **options) as node:
        return node.wait(timeout).expect(expect)


def wait_until(condition, timeout=TIMEOUT, what=None):
    """Returns the first true value of `condition()`. `what` is a text, or makes one, for the failure."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout} s for {what() if callable(what) else what or condition}")
        time.sleep(0.01)
    return value


def http_get(url):
    """The status code and the body. It never goes through a proxy."""
    try:
        response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=TIMEOUT)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return response.status, response.read().decode()


def session_processes(session):
    """The ids of the live processes in a session."""
    found = []
    for path in Path("/proc").glob("[0-9]*"):
        try:
            state, _, _, owner = (path / "stat").read_bytes().rpartition(b")")[2].split()[:4]
        except (OSError, ValueError):
            continue
        if int(owner) == session and state != b"Z":
            found.append(int(path.name))
    return found


class Metrics:
    """A parsed /metrics page: `samples` holds (name, labels, value)."""

    def __init__(self, text):
        self.text = text
        self.samples = []
        for name, labels, value in re.findall(r"^(\w+)(?:\{(.*)\})? (\S+)$", text, re.MULTILINE):
            pairs = re.findall(r'(\w+)=("(?:[^"\\]|\\.)*")', labels)
            self.samples.append((name, {k: json.loads(v, strict=False) for k, v in pairs}, float(value)))

    def total(self, name, **labels):
        """The sum of the series that have these labels. There must be one at least."""
        wanted = {(key, str(value)) for key, value in labels.items()}
        values = [value for found, has, value in self.samples if found == name and wanted <= has.items()]
        assert values, f"no series {name}{labels} in\n{self.text}"
        return sum(values)


class Node:
    """A running `weir run`, in a session of its own. Leaving the `with` kills what is left of it.

    `config` is a dict or a file. `launcher` is a command that execs weir. `options` go to subprocess.Popen.
    """

    def __init__(self, folder, config, *arguments, listen="127.0.0.1:0", program=WEIR, launcher=(),
                 command=("run",), **options):
        Path(folder).mkdir(parents=True, exist_ok=True)
        self._files = Path(tempfile.mkdtemp(prefix="output-", dir=folder))
        if isinstance(config, dict):
            config = write_config(folder, config, f"{self._files.name}.yaml", listen)
        self.config = Path(config)
        self._report = self._files / "report"
        command = [*launcher, program, *command, self.config, "--report", self._report, *map(str, arguments)]
        with open(self._files / "stdout", "wb") as out, open(self._files / "stderr", "wb") as err:
            options = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err, "cwd": folder, **options}
            self.process = subprocess.Popen(command, start_new_session=True, **options)
        self.pid = self.process.pid

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        wait_until(self._kill_survivors, what="the node's processes to die")
        # pytest shows this when the test has failed.
        print(self.stderr)

    def _kill_survivors(self):
        survivors = self.processes()
        for pid in survivors:
            try:
                os.kill(pid, signal.SIGKILL)
            except ProcessLookupError:
                pass
        return not survivors

    @property
    def stdout(self):
        return (self._files / "stdout").read_text(errors="replace")

    @property
    def stderr(self):
        return (self._files / "stderr").read_text(errors="replace")

    @property
    def url(self):
        return self.wait_for_log(r"serving (http://\S+:\d+)")[1]

    def processes(self):
        """The ids of the supervisor and of all that it started, as far as they live."""
        return session_processes(self.pid)

    def get(self, route):
        return http_get(self.url + route)

    def _page(self, route):
        code, body = self.get(route)
        assert code == 200, body
        return body

    def status(self):
        return json.loads(self._page("/api/status"))

    def metrics(self):
        return Metrics(self._page("/metrics"))

    def pid_of(self, device):
        """Waits until the device has a process."""
        return self.wait_for(lambda status: status["devices"][device]["pid"])["devices"][device]["pid"]

    def wait_for(self, predicate, timeout=TIMEOUT):
        """Returns the first /api/status that satisfies `predicate`."""
        def satisfying():
            assert self.process.poll() is None, f"the node ended with status {self.process.returncode}"
            status = self.status()
            return predicate(status) and status

        return wait_until(satisfying, timeout, lambda: f"another status than {self.status()}")

    def wait_for_log(self, pattern, timeout=TIMEOUT):
        """Returns the first match of a regular expression in standard error."""
        def logged():
            ended = self.process.poll() is not None
            match = re.search(pattern, self.stderr)
            assert match or not ended, f"the node ended without logging {pattern}"
            return match

        return wait_until(logged, timeout, f"the log line {pattern}")

    def send_signal(self, number):
        """Signals the supervisor alone."""
        self.process.send_signal(number)

    def wait(self, timeout=TIMEOUT):
        """Waits for the node to end by itself."""
        status = self.process.wait(timeout)
        text = self._report.read_text() if self._report.exists() else ""
        return Result(status, self.stdout, self.stderr, json.loads(text) if text else None)

    def stop(self, number=signal.SIGINT, timeout=TIMEOUT):
        self.send_signal(number)
        return self.wait(timeout)
