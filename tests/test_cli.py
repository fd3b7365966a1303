import inspect
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from fedgym import registry
from fedgym.cli import main
from fedgym.experiments import claims, frontiers
from fedgym.experiments.claims.findings import Finding, Report
from fedgym.experiments.figures import panels
from fedgym.experiments.table1 import FAMILIES, Family

pytestmark = pytest.mark.slow  # they start processes

ROOT = Path(__file__).parent.parent
PRINTS = {
    "federated_frozen_lake": r"value (0\.\d\d)\d of \1",
    "make_an_env": "step 8 of 8",
    "new_algorithm": r"FedSoftmax +5 ",
    "own_env": r"its first move: [012]",
    "own_function_class": r"episodes=2000",
    "own_loop": r"regret \d\.\d,",
    "own_regressor": r"ExtraTreesRegressor.*: regret",
    "own_reward": r"kernel Result\(episodes=1000, regret=\d\d\.",
    "own_table": r"west +alone",
    "pettingzoo_loop": r"\d+ exchanges in 300",
    "saving": r"(Result.*\n)\1",
    "three_sites": r"(2,9\d\d|3,000) .*in all",
    "own_federation": r"clipped mean, signs +3",
    "own_team": r"greedy_return=[3-9]\d{3}",
    "from_logs": r"estimated 0\.[89]",
    "private_sites": r"privacy.*Result",
    "sites_that_differ": r"personal +3 ",
}


def python(*arguments, cwd):
    return subprocess.check_output([sys.executable, *arguments], cwd=cwd, encoding="utf-8")


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_example(example, tmp_path):
    assert re.search(PRINTS[example.stem], python(example, cwd=tmp_path))


def test_each_reward_is_held_once_through_random_kills(tmp_path):
    printed = python(ROOT / "benchmarks/soak.py", "0", cwd=tmp_path)
    assert re.search(r"3 kills: ([1-9]\d+) rewards reported, \1 held", printed)


def test_the_readmes_example(tmp_path):
    code = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)[1]
    assert "Result(episodes=10000" in python("-c", code, cwd=tmp_path)


def test_the_blocks_of_your_algorithm_run_in_order(tmp_path):
    page = (ROOT / "docs/your-algorithm.md").read_text("utf-8")
    code = "\n".join(re.findall(r"```python\n(.*?)```", page, re.S))
    assert re.search(r"(Result.*\n){3}.*\n.*ours +3 ", python("-c", code, cwd=tmp_path))


def test_the_blocks_of_averaging_run_in_order(tmp_path):
    page = (ROOT / "docs/averaging.md").read_text("utf-8")
    printed = python("-c", "\n".join(re.findall(r"```python\n(.*?)```", page, re.S)), cwd=tmp_path)
    assert re.search(r"q_error +bytes_up(.|\n)*exchanges=3,", printed)


def test_the_deep_teams_example(tmp_path):
    code = re.search(r"```python\n(.*?)```", (ROOT / "docs/deep.md").read_text("utf-8"), re.S)[1]
    assert "return" in python("-c", code.replace("000", "00"), cwd=tmp_path)


def test_the_tutorials_blocks_run_in_order(tmp_path):
    page = (ROOT / "docs/tutorial.md").read_text("utf-8")
    printed = python("-c", "\n".join(re.findall(r"```python\n(.*?)```", page, re.S)), cwd=tmp_path)
    together, alone, _ = map(float, re.findall(r"regret=([\d.]+)", printed))
    assert (3 * together < alone, "FedLinUCB" in printed) == (True, True)


@pytest.mark.parametrize("cls", registry.agent_classes().values())
def test_help_explains_every_argument_of_an_agent(cls):
    assert re.findall(r"^    (\w+):", cls.__doc__.partition("Args:")[2], re.M) == list(
        inspect.signature(cls).parameters
    )


def test_list_names_every_env_and_agent(capsys):
    assert main(["list"]) == 0
    words = capsys.readouterr().out.split()
    assert {*map(registry.env_id, registry.ENVS), *registry.agent_classes()} <= set(words)


def test_the_demo(tmp_path, capsys):
    assert main(["demo", "--quick", "--out", str(tmp_path / "demo.png")]) == 0
    regret = dict(re.findall(r"MDP +(\w+) +([\d.]+)", capsys.readouterr().out))
    assert float(regret["together"]) < float(regret["alone"])
    assert (tmp_path / "demo.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("claim", claims.CLAIMS)
def test_each_claim_holds_in_quick_mode(claim, tmp_path, capsys):
    assert main(["reproduce", claim, "--quick", "--out", str(tmp_path)]) == 0
    assert "theory:" in capsys.readouterr().out
    assert {path.name for path in tmp_path.iterdir()} == {f"{claim}.png", f"{claim}.csv"}


def test_a_claim_that_fails_is_said_to(tmp_path, capsys, monkeypatch):
    finding = Finding("power", 3.0, 2.9, 3.1, "4", least=3.7)
    report = Report("A claim", [finding], pd.DataFrame(), panels()[0])
    monkeypatch.setitem(claims.CLAIMS, "minimax", lambda quick: report)
    assert main(["reproduce", "minimax", "--out", str(tmp_path)]) == 1
    assert "A claim: DOES NOT HOLD" in capsys.readouterr().out


def test_frontiers_sweep_each_algorithms_threshold(tmp_path, monkeypatch):
    family = Family(["LinearBandit"], 5000, "AsyncNLinUCB", ("DisLinUCB",), "LinUCB")
    monkeypatch.setattr(frontiers, "FAMILIES", {"arms": family})
    assert main(["reproduce", "frontiers", "--quick", "--out", str(tmp_path)]) == 0
    table = pd.concat(map(pd.read_csv, tmp_path.glob("*/*/summary.csv")))
    for _, own in table.groupby(["env", "algorithm"]):
        assert own["messages"].iloc[0] > own["messages"].iloc[-1]
    assert len(list(tmp_path.glob("*/*/regret-by-bytes.pdf"))) == 1


def test_table_1_runs_every_algorithm(tmp_path, monkeypatch):
    for name, family in FAMILIES.items():
        monkeypatch.setitem(FAMILIES, name, family._replace(envs=family.envs[:1]))
    assert main(["reproduce", "table1", "--quick", "--out", str(tmp_path)]) == 0
    table = pd.concat(map(pd.read_csv, tmp_path.glob("*/*/summary.csv")))
    names = set(table["agent"].str.split(",").str[0])
    assert {"DisLinUCB", "AsyncLinUCB", "FedLinUCB", "CoopLSVI", "AsyncCoopLSVIUCB"} < names
    assert {"AsyncNLinUCB", "AsyncNLSVIUCB", "DQN", "PPO", "A2C"} < names
    assert table["regret"].notna().all()
