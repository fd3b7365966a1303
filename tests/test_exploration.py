"""The ways to explore: their probabilities, their rules, and how well they learn."""

import literal
import numpy as np
import pytest
from helpers import arms_task, make, play
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm
from sklearn.tree import DecisionTreeRegressor

import fedgym
from fedgym import agents
from fedgym.agents import AsyncNLinUCB, AsyncSquareCB, AsyncThompson, Federation, RandomAgent
from fedgym.agents.exploration.ties import best_actions

WAYS = ["optimism", "thompson", "inverse_gap", "greedy", "pessimism"]
TEAMS = [
    *((Federation, "LinearBandit", {"exploration": way}) for way in WAYS),
    *((Federation, "LinearMDP", {"exploration": way}) for way in WAYS if way != "inverse_gap"),
    (AsyncThompson, "LinearBandit", {"functions": "logistic"}),
    (AsyncThompson, "LinearBandit", {"functions": DecisionTreeRegressor()}),
    (AsyncSquareCB, "LinearBandit", {"functions": DecisionTreeRegressor()}),
    *((getattr(agents, name), "LinearBandit", {}) for name in ("Pooled", "DisLinUCB", "FedLinUCB")),
]


@pytest.mark.parametrize("episodes", [0, 5])
@pytest.mark.parametrize(("cls", "name", "arguments"), TEAMS)
def test_probabilities_are_the_frequencies_of_act(cls, name, arguments, episodes):
    env = make(name, **({"n_arms": 4} if name == "LinearBandit" else {"n_actions": 4}))
    team, unasked = (cls(env, n_agents=2, seed=0, **arguments) for _ in range(2))
    play(team, env, episodes), play(unasked, env, episodes)
    obs, mask = env.reset(seed=9)[0], [1, 0, 1, 1]
    chances = team[1].probabilities(obs, mask)
    assert (chances.sum(), chances[1]) == (pytest.approx(1), 0)
    assert team[1].probabilities([obs, obs], [mask] * 2) == pytest.approx(np.array([chances] * 2))
    actions = [team[1].act(obs, mask) for _ in range(600)]
    assert actions[:50] == [unasked[1].act(obs, mask) for _ in range(50)]
    slack = 4.5 * np.sqrt(chances * (1 - chances) * (1 / 600 + 1 / 4096)) + 0.004
    assert (abs(np.bincount(actions, minlength=4) / 600 - chances) <= slack).all()


def test_thompson_on_two_arms_is_the_normal_formula():
    agent = AsyncThompson(arms_task(2, 2), alpha=0, beta=0.7, ridge=1)
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(6, 2)), rng.normal(size=6)
    for arm, reward in zip(x, y, strict=True):
        agent.observe(np.tile(arm, 2), 0, reward, None, True, False)
    inverse = np.linalg.inv(x.T @ x + np.eye(2))
    for arms in rng.normal(size=(10, 2, 2)):
        gap = arms[0] - arms[1]
        first = norm.cdf(gap @ inverse @ x.T @ y / (0.7 * np.sqrt(gap @ inverse @ gap)))
        assert agent.probabilities(arms.ravel())[0] == pytest.approx(first, abs=0.025)


def test_the_inverse_gap_is_squarecbs_formula():
    agent = AsyncSquareCB(arms_task(3, 1), alpha=0, ridge=1e-9)
    for _ in range(4):
        agent.observe([1, 1, 1], 0, 1, None, True, False)
    others = 1 / (3 + 10 * np.sqrt(4) * np.array([0.5, 0.2]))
    assert agent.probabilities([0.5, 0.8, 1]) == pytest.approx([*others, 1 - others.sum()])
    with pytest.raises(ValueError, match="is for bandits"):
        AsyncSquareCB(make("RiverSwim"))


def test_the_explorers_regret_on_the_linear_bandit():
    def regret(cls, seed):
        env = make("LinearBandit", instance_seed=seed)
        return fedgym.run(cls(env, n_agents=8, seed=seed), env, episodes=5000, seed=seed).regret[-1]

    optimism, thompson, inverse_gap, chance = (
        sum(regret(cls, seed) for seed in range(5))
        for cls in (AsyncNLinUCB, AsyncThompson, AsyncSquareCB, RandomAgent)
    )
    assert thompson < 2 * optimism
    assert inverse_gap < chance / 5


@pytest.mark.slow
def test_thompson_swims_the_river():
    env = make("RiverSwim")
    returns = fedgym.run(AsyncThompson(env, n_agents=8, seed=0), env, episodes=5000, seed=0).returns
    assert returns[-1000:].mean() > 0.9 * env.unwrapped.optimal_return


@pytest.mark.parametrize("name", ["LinearBandit", "LinearMDP"])
def test_the_papers_algorithms_are_a_federations_defaults(name):
    env = make(name)
    paper = AsyncNLinUCB if name == "LinearBandit" else agents.AsyncNLSVIUCB
    expected = play(paper(env, n_agents=3, download_on_join=True, seed=0), env, 60)
    assert play(Federation(env, n_agents=3, seed=0), env, 60) == expected


SCORES = st.sampled_from([-2.0, -2.0 - 1e-12, 0.0, 1.0, 1.0 + 1e-12, 1.001])


@given(st.lists(st.tuples(SCORES, st.booleans()), min_size=1, max_size=6), st.integers(0, 99))
def test_one_row_and_many_break_ties_alike(actions, seed):
    scores, legal = map(np.array, zip(*actions, strict=True))
    legal[seed % len(legal)] = True
    uniform, allowed = np.random.default_rng(seed).random(), np.flatnonzero(legal)
    expected = allowed[literal.argmax(scores[allowed], np.random.default_rng(seed))]
    for n in (1, 2):
        found = best_actions(np.array([scores] * n), np.array([legal] * n), np.full(n, uniform))
        assert found.tolist() == [expected] * n


def test_a_tie_in_one_row_does_not_hide_a_nan_in_another():
    with pytest.raises(ValueError, match="finite"):
        best_actions(np.array([[1.0, 1.0], [np.nan, 0.0]]), None, np.zeros(2))


def test_thompson_plays_only_what_has_a_probability():
    env, rng = make("LinearBandit", n_arms=30), np.random.default_rng(0)
    agent = AsyncThompson(env, seed=0)
    fedgym.run(agent, env, episodes=20, seed=0)
    obs = rng.uniform(-0.3, 0.3, env.observation_space.shape)
    played = np.bincount([agent.act(obs) for _ in range(20_000)], minlength=30)
    probabilities = agent.probabilities(obs)
    assert (probabilities == 0).any()
    assert not played[probabilities == 0].any()
    assert played / 20_000 == pytest.approx(probabilities, abs=0.01)
