"""Fixtures and rules for every system test. The helpers are in support.py."""

import os

import pytest

pytest.register_assert_rewrite("support", "conformance")

from support import SAMPLES  # noqa: E402


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true",
                     help="run only the tests marked `quick`, or the first test of a file that marks none")


def pytest_configure(config):
    config.addinivalue_line("markers", "quick: a short, representative test, also run under the sanitizers")
    config.addinivalue_line("markers", "unsanitized: measures memory or time, so never run with --quick")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--quick"):
        return
    chosen = []
    for path in dict.fromkeys(item.path for item in items):
        fit = [item for item in items if item.path == path and not item.get_closest_marker("unsanitized")]
        chosen += [item for item in fit if item.get_closest_marker("quick")] or fit[:1]
    config.hook.pytest_deselected(items=[item for item in items if item not in chosen])
    items[:] = chosen


def fail_skip_in_ci(report):
    if report.skipped and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"no test may skip in CI: {report.longrepr}"


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    fail_skip_in_ci((yield).get_result())


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report():
    fail_skip_in_ci((yield).get_result())


@pytest.fixture(scope="session")
def samples():
    """The folder of real detector data, which is not part of the repository."""
    if not SAMPLES.is_dir():
        pytest.skip(f"no detector samples in {SAMPLES}")
    return SAMPLES
