"""Every release's checkpoints hold the same data, predict the same, and go on learning.

`checkpoints` holds those of stored_cases.py, and `held.json` what release 618ae20 found in them.
That release also wrote the folder 618ae20-images.
Never write these files again.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import play
from stored_cases import CASES, what_it_holds

import fedgym

DATA = Path(__file__).parent / "data"
CHECKPOINTS = sorted(DATA.glob("*/checkpoints/*.npz"))


def short(path):
    return f"{path.parts[-3]}-{path.stem}"


@pytest.mark.parametrize("path", CHECKPOINTS, ids=short)
def test_an_old_agent_is_whole_and_goes_on_learning(path, tmp_path):
    case, env = CASES[path.stem], CASES[path.stem].env()
    expected = json.loads((path.parents[1] / "held.json").read_text())[path.stem]
    fedgym.load(path, **case.code).save(tmp_path / "again")
    agent = fedgym.load(tmp_path / "again", **case.code)
    found = what_it_holds(agent, case)
    before = found.pop("values")
    held = expected.pop("values")
    if path.stem.startswith("fitted-q"):  # the deep team has widths of another kind
        before, held = (
            np.reshape(each, (-1, 2, 2))[:, 0].ravel().tolist() for each in (before, held)
        )
    assert before == pytest.approx(held, rel=1e-4, abs=1e-5)
    assert found == expected

    agent.reset()
    getattr(agent, "learn", int)(455)
    steps = len(play(agent, env, min(case.episodes + 6, 60), seed=1))
    if hasattr(agent, "estimate"):
        for index in range(len(agent)):
            agent.exchange(index)
        assert agent.steps_taken == expected["steps"] + steps
    if path.stem not in ("RandomAgent", "FedLCBQ"):  # these do not learn by playing
        after = what_it_holds(agent, case)["values"]
        assert np.isfinite(after).all()
        assert after[:2] != before[:2] if path.stem.startswith("fitted-q") else after != before


@pytest.mark.parametrize("name", ["bandit", "control", "federated"])
def test_the_first_checkpoints_open(name):
    assert fedgym.load(DATA / f"v1/{name}.npz").traffic.messages > 0
