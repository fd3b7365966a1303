import importlib
import pkgutil
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from helpers import Mean, make, play
from sklearn.ensemble import RandomForestRegressor

import fedgym
from fedgym import agents, registry
from fedgym.agents.functions import Finite, Kernel, Neural
from fedgym.core.records import STORED
from fedgym.storage import checkpoints

TESTS = Path(__file__).parent


def assert_goes_on_alike(agent, env, path, episodes=20, **passed_again):
    play(agent, env, episodes)
    agent.save(path)
    loaded = fedgym.load(path, **passed_again)
    assert play(loaded, env, episodes, seed=1) == play(agent, env, episodes, seed=1)
    assert loaded.traffic.totals() == agent.traffic.totals()
    return loaded


@pytest.mark.parametrize("name", registry.agent_classes())
@pytest.mark.slow
def test_every_agent_goes_on_as_the_saved_one(name, tmp_path):
    cls = getattr(agents, name)
    env = make("HeterogeneousCoverage", n_actions=3, max_episode_steps=7)
    env = {"AsyncSquareCB": make("LinearBandit"), "FedLCBQ": make("RiverSwim")}.get(name, env)
    team = {"n_agents": 3} if "n_agents" in cls.__init__.__code__.co_varnames else {}
    agent = cls(env, seed=0, **team)
    learn = getattr(cls, "learn", lambda *_: None)
    learn(agent, 555)
    loaded = assert_goes_on_alike(agent, env, tmp_path / "a")
    learn(agent, 555), learn(loaded, 555)
    np.testing.assert_array_equal(getattr(loaded, "q_values", 0), getattr(agent, "q_values", 0))


@pytest.mark.parametrize(
    "functions", ["linear", "logistic", "quadratic", Kernel(20), Neural(hidden=8, steps=3)], ids=str
)
@pytest.mark.parametrize("env_id", ["fedgym/LinearBandit-v0", "CartPole-v1"])
def test_every_class_of_ours_is_stored_as_data(env_id, functions, tmp_path):
    env, discount = gym.make(env_id), 0.9 if env_id == "CartPole-v1" else None
    team = agents.AsyncNLSVIUCB(env, n_agents=2, functions=functions, discount=discount, seed=0)
    assert_goes_on_alike(team, env, tmp_path / "a", episodes=50 if discount is None else 5)


@pytest.mark.parametrize(
    "own",
    [
        {"functions": RandomForestRegressor(3)},
        {"functions": Mean()},
        {"functions": Finite([lambda x: x[:, 0], lambda x: x[:, 1]])},
        {"beta": lambda samples: 1 / (1 + samples)},
    ],
)
@pytest.mark.parametrize("cls", [agents.AsyncNLinUCB, agents.Independent])
def test_the_users_own_code_is_passed_again(cls, own, tmp_path):
    env = make("LinearBandit", dim=2)
    assert_goes_on_alike(cls(env, n_agents=3, seed=0, **own), env, tmp_path / "a", **own)
    with pytest.raises(ValueError, match=rf"load\(path, {next(iter(own))}=...\)"):
        fedgym.load(tmp_path / "a")


def test_a_new_process_goes_on_with_the_unsent_data(tmp_path):
    env = make("LinearBandit")
    team = agents.AsyncNLinUCB(env, n_agents=4, alpha=3, seed=0)
    play(team, env, 50)
    assert team.server.samples < 50
    team.save(tmp_path / "team")
    code = (
        "import sys, fedgym, helpers; team = fedgym.load(sys.argv[1]);"
        "print(helpers.play(team, helpers.make('LinearBandit'), 50, 1), team.traffic.totals())"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, tmp_path / "team"], cwd=TESTS)
    assert printed.decode().strip() == f"{play(team, env, 50, 1)} {team.traffic.totals()}"


def test_a_damaged_or_newer_file_gets_a_clear_error(tmp_path, monkeypatch):
    agent, path = agents.LinUCB(make("LinearBandit")), tmp_path / "a"
    with monkeypatch.context() as patched:
        patched.setattr(checkpoints, "VERSION", 99)
        agent.save(path)
    with pytest.raises(ValueError, match="version 99, newer"):
        fedgym.load(path)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(ValueError, match="truncated"):
        fedgym.load(path)
    with path.open("wb") as file:
        np.savez(file, tree=np.array([print], object))
    with pytest.raises(ValueError, match="allow_pickle"):
        fedgym.load(path)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError("no space left")

    env, path = make("LinearBandit"), tmp_path / "a"
    agents.LinUCB(env, seed=1).save(path)
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        agents.LinUCB(env, seed=2).save(path)
    assert fedgym.load(path).seed == 1
    assert list(tmp_path.iterdir()) == [path]


class Cautious(agents.AsyncNLinUCB):
    def __init__(self, env, *, seed=None):
        super().__init__(env, beta=5, seed=seed)


def test_a_users_subclass_is_loaded_as_itself(tmp_path):
    env = make("LinearBandit")
    assert type(assert_goes_on_alike(Cautious(env), env, tmp_path / "a")) is Cautious


@pytest.mark.slow
def test_a_new_process_knows_every_class_that_can_be_stored():
    for module in pkgutil.walk_packages(fedgym.__path__, "fedgym."):
        if not module.name.endswith("__main__"):
            importlib.import_module(module.name)
    names = [names.cls for cls, names in STORED.items() if cls.__module__.startswith("fedgym")]
    program = f"from fedgym.storage import codec; print(len([*map(codec.class_named, {names})]))"
    assert int(subprocess.check_output([sys.executable, "-c", program])) == len(names) > 30


@pytest.mark.slow
def test_a_schemas_team_loads_in_a_new_process(tmp_path):
    schema = fedgym.Schema.declare({"age": (18, 90), "note": "text"}, actions=["A", "B"])
    fedgym.agents.Federation(schema).save(tmp_path / "team")
    program = "import fedgym; print(fedgym.load('team').task.schema.labels[1])"
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path).strip() == b"B"
