"""Random boards, nodes and misfortunes before an outside judge.

For other seeds: WEIR_JUDGE_SEEDS=100-599 /usr/bin/python3 -m pytest test/system/test_judge.py
"""

import os

import pytest

pytest.register_assert_rewrite("judge")

from disks import disks_fixture  # noqa: E402, F401
from judge.rules import RULES, Evidence  # noqa: E402
from judge.scenario import Scenario  # noqa: E402
from judge.trial import Trial  # noqa: E402

FIRST, _, LAST = os.environ.get("WEIR_JUDGE_SEEDS", "0-24").partition("-")


@pytest.mark.parametrize("seed", range(int(FIRST), int(LAST or FIRST) + 1))
def test_every_frame_is_stored_or_counted(tmp_path, disks, seed):
    scenario = Scenario(seed)
    print(scenario)
    with Trial(scenario, tmp_path, disks) as trial:
        try:
            trial.run()
        finally:
            print("misfortunes:", trial.history)
    evidence = Evidence(trial)
    print("losses:", evidence.losses)
    for rule in RULES:
        rule(evidence)
