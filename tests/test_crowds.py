"""Vector envs and PettingZoo's parallel envs in `run`."""

import contextlib
import functools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from pettingzoo import ParallelEnv

import fedgym
from fedgym.agents import AsyncNLSVIUCB, RandomAgent
from fedgym.wrappers import LockStep


class Counting(gym.Env):
    """It counts up, and ends at `length`: by terminating if that is even."""

    observation_space, action_space = spaces.Discrete(9), spaces.Discrete(2)

    def __init__(self, length=2):
        self.length = length

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return 0, {"action_mask": np.array([0, 1], np.int8)}

    def step(self, action):
        assert action == (self.count == 0)  # also after the budget has ended for this copy
        self.count += 1
        ends, even = self.count == self.length, self.length % 2 == 0
        info = {"action_mask": np.array([1, 0], np.int8), "regret": 0.5}
        return self.count, float(action), ends and even, ends and not even, info


class Witness:
    def __init__(self):
        self.steps = []

    def act(self, obs, mask):
        return int(mask.argmax())

    def observe(self, *step, next_action_mask):
        self.steps.append((*step, next_action_mask.tolist()))


def expected(length, n):
    def step(t):
        ends = t + 1 == length
        return t, t == 0, t == 0, t + 1, ends and length % 2 == 0, ends and length % 2, [1, 0]

    return [step(t % length) for t in range(n)]


CROWDS = {
    mode: lambda fns, mode=mode: SyncVectorEnv(fns, autoreset_mode=mode) for mode in AutoresetMode
}
CROWDS["lock step"] = lambda fns: LockStep([fn() for fn in fns], 2)


@pytest.mark.parametrize("kind", CROWDS)
@pytest.mark.parametrize("budget", [{"steps": 25}, {"steps": 27}, {"episodes": 7}, {"episodes": 8}])
def test_each_agent_sees_the_transitions_of_its_own_copy_and_no_others(kind, budget):
    team = [Witness(), Witness()]
    result = fedgym.run(team, CROWDS[kind]([lambda: Counting(2), lambda: Counting(3)]), **budget)
    for agent, length in zip(team, (2, 3), strict=True):
        assert agent.steps == expected(length, len(agent.steps))
    steps = sum(len(agent.steps) for agent in team)
    assert (result.lengths.sum(), result.regret[-1]) == (steps, steps / 2)
    assert budget in ({"steps": steps}, {"episodes": len(result)})


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        ("CartPole-v1", "sync"),
        ("CartPole-v1", "vector_entry_point"),
        ("fedgym/RiverSwim-v0", "vector_entry_point"),
    ],
)
def test_a_team_is_built_trained_evaluated_and_saved_on_a_vector_env(name, mode, tmp_path):
    env = gym.make_vec(name, 3, vectorization_mode=mode)
    team = AsyncNLSVIUCB(env, n_agents=3, discount=0.9, seed=0)
    result = fedgym.run(team, env, steps=300, eval_every=300, seed=0)
    assert (team.steps_taken, len(result.evaluations)) == (300, 1)
    team.save(tmp_path / "team")
    assert fedgym.load(tmp_path / "team").steps_taken == 300
    with pytest.raises(ValueError, match="a team of as many"):
        fedgym.run(AsyncNLSVIUCB(env, discount=0.9), env, steps=9)


def test_an_async_env_is_evaluated_inside_its_wrappers():
    wrappers = [functools.partial(gym.wrappers.ClipReward, max_reward=0)]
    env = gym.make_vec("CartPole-v1", 2, vectorization_mode="async", wrappers=wrappers)
    with contextlib.closing(env):
        result = fedgym.run(RandomAgent(env, n_agents=2), env, steps=20, eval_every=20)
    assert result.evaluations["return"].tolist() == [0]


class Leaving(ParallelEnv):
    """Agent "a" leaves after a step, and "b" after two."""

    possible_agents = ("a", "b")

    def observation_space(self, agent):
        return spaces.Discrete(3)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.count = ["a", "b"], 0
        return dict.fromkeys(self.agents, 0), {}

    def step(self, actions):
        assert list(actions) == self.agents
        self.count += 1
        ends = {agent: agent == self.agents[0] for agent in actions}
        del self.agents[0]
        return dict.fromkeys(actions, self.count), actions, ends, dict.fromkeys(actions, False), {}


def test_agents_of_a_parallel_env_may_leave_at_different_times():
    team = AsyncNLSVIUCB(env := Leaving(), n_agents=2, functions="tabular", discount=0.9, seed=0)
    result = fedgym.run(team, env, episodes=60, seed=0)
    assert result.lengths.tolist() == (result.agent + 1).tolist() == [1, 2] * 30
    assert team.predict(0)[0] == 1
    with pytest.raises(ValueError, match="eval_env"):
        fedgym.run(team, env, steps=9, eval_every=3)
