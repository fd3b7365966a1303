import gymnasium as gym
import numpy as np
import pettingzoo
import pytest
from helpers import make
from pettingzoo.test import api_test, parallel_api_test, parallel_seed_test, seed_test

import fedgym
from fedgym.agents import AsyncNLSVIUCB
from fedgym.wrappers import AsyncParticipation, LockStep, step_and_observe
from fedgym.wrappers.schedules import SCHEDULES, Schedule

IDS = ["fedgym/LinearBandit-v0", "fedgym/RiverSwim-v0", "fedgym/HardQLearning-v0"]
IDS += ["FrozenLake-v1", "Acrobot-v1"]


@pytest.mark.parametrize("env_id", IDS)
@pytest.mark.filterwarnings("ignore::UserWarning")  # PettingZoo's advice on the inner env's spaces
def test_pettingzoo_accepts_both_wrappers(env_id):
    def turns():
        return AsyncParticipation(gym.make(env_id, max_episode_steps=20), 3, episodes=8)

    api_test(turns(), num_cycles=100)
    seed_test(turns, num_cycles=50)
    parallel_api_test(LockStep(gym.make(env_id), 3, steps=30), num_cycles=50)
    parallel_seed_test(lambda: LockStep(gym.make(env_id), 3, steps=30))


def test_both_wrappers_are_in_pettingzoos_registry():
    assert (
        len(pettingzoo.make("aec", "fedgym/AsyncParticipation-v0", n_agents=3).possible_agents) == 3
    )
    assert pettingzoo.make("parallel", "fedgym/LockStep-v0").reset(seed=0)[0].keys() == {
        "agent_0",
        "agent_1",
    }


def test_each_reward_is_delivered_once_and_an_idle_agent_is_fine():
    env = AsyncParticipation(make("LinearBandit"), 3, [0, 0, 1, 0], episodes=4)
    env.reset(seed=0)
    paid, delivered = dict.fromkeys(env.agents, 0.0), dict.fromkeys(env.agents, 0.0)
    for name in env.agent_iter():
        _, reward, _, truncated, _ = env.last()
        delivered[name] += reward
        env.step(None if truncated else 0)
        paid[name] += 0 if truncated else env.last_step[2]
    assert delivered == pytest.approx(paid)
    assert paid["agent_2"] == 0 != paid["agent_1"]


@pytest.mark.parametrize("schedule", [*SCHEDULES, [2, 0, 0], lambda episode: episode % 2])
def test_a_pettingzoo_loop_learns_what_run_does(schedule):
    env = AsyncParticipation(make("LinearMDP"), 3, schedule, episodes=40)
    looped, ran = (AsyncNLSVIUCB(env, n_agents=3, seed=0) for _ in range(2))
    env.reset(seed=5)
    for name in env.agent_iter():
        obs, _, _, truncated, _ = env.last()
        step_and_observe(env, looped[name], None if truncated else looped[name].act(obs))
    fedgym.run(ran, make("LinearMDP"), episodes=40, schedule=schedule, seed=5)
    assert looped.traffic.totals() == ran.traffic.totals()
    assert looped.estimate([0, 3])[0] == pytest.approx(ran.estimate([0, 3])[0])


def test_schedules_have_their_shapes():
    turns = {name: Schedule(name, 4, 20_000, 0).take(20_000) for name in SCHEDULES}
    assert turns["round_robin"][:5].tolist() == [0, 1, 2, 3, 0]
    assert turns["sequential"].tolist() == np.arange(4).repeat(5000).tolist()
    assert np.bincount(turns["uniform"]) / 20_000 == pytest.approx([0.25] * 4, abs=0.02)
    assert np.bincount(turns["zipf"]) / 20_000 == pytest.approx([0.48, 0.24, 0.16, 0.12], abs=0.02)
    assert np.mean(np.diff(turns["bursty"]) != 0) < 0.03


@pytest.mark.parametrize("schedule", ["unifrom", [0, 4], [], [0.5]])
def test_a_bad_schedule_is_refused(schedule):
    with pytest.raises(ValueError, match="schedule"):
        AsyncParticipation(make("LinearBandit"), 4, schedule)


def test_lock_step_copies_do_not_share_their_randomness():
    first, second = LockStep(make("LinearBandit"), 2).reset()[0].values()
    assert not np.array_equal(first, second)
