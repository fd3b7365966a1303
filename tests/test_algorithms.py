"""The optimistic agents against the paper, against each other, and against their targets."""

import gymnasium as gym
import literal
import numpy as np
import pytest
from helpers import Mean, assert_same_result, clinic_table, make, play

import fedgym
from fedgym import agents
from fedgym.agents import AsyncNLinUCB, AsyncNLSVIUCB, Independent, Pooled
from fedgym.agents.functions import Finite

SETTINGS = {"alpha": 0.7, "beta": 0.4, "ridge": 0.3, "seed": 2}


def lift(x):
    x = np.append(x, 1)
    return np.outer(x, x).ravel()


def talks(result):
    return np.flatnonzero(np.diff(result.exchanges, prepend=0)).tolist()


@pytest.mark.parametrize("functions", ["linear", "quadratic"])
def test_algorithm_1_is_the_papers(functions):
    env = make("QuadraticBandit", dim=3, n_arms=4)
    embed = lift if functions != "linear" else np.array

    def arms_of(obs):
        return [embed(x) for x in obs.reshape(4, 3).astype(float)]

    expected = literal.algorithm_1(env, [0, 1, 2] * 100, arms_of, len(embed([0] * 3)), **SETTINGS)
    stepped, ran = (AsyncNLinUCB(env, n_agents=3, functions=functions, **SETTINGS) for _ in "ab")
    assert play(stepped, env, 300, seed=2) == expected[0]
    assert talks(fedgym.run(ran, env, episodes=300, schedule="round_robin", seed=2)) == expected[1]


@pytest.mark.parametrize("functions", ["linear", "quadratic", "tabular"])
def test_algorithm_2_is_the_papers(functions):
    env = make("QuadraticMDP", dim=3, n_states=4, n_actions=3, horizon=3)
    x = env.unwrapped.task.features
    features = {
        "linear": x,
        "quadratic": np.apply_along_axis(lift, 2, x),
        "tabular": np.eye(12).reshape(4, 3, 12),
    }[functions]
    expected = literal.algorithm_2(env, [0, 1] * 40, features, 3, **SETTINGS)
    stepped, ran = (AsyncNLSVIUCB(env, n_agents=2, functions=functions, **SETTINGS) for _ in "ab")
    assert play(stepped, env, 80, seed=2) == expected[0]
    assert talks(fedgym.run(ran, env, episodes=80, schedule="round_robin", seed=2)) == expected[1]


@pytest.mark.parametrize("kind", ["FedLinUCB", "AsyncLinUCB", "DisLinUCB"])
def test_the_bandit_baselines_follow_their_rules(kind):
    env, level = make("LinearBandit", dim=3, n_arms=5), "threshold" if kind[0] == "D" else "alpha"
    team = getattr(agents, kind)(env, n_agents=3, beta=0.4, ridge=0.3, seed=1, **{level: 1.5})
    expected = literal.linear_baseline(kind, env, [0, 1, 2] * 100, 1.5, 0.4, 0.3, 1, 3)
    assert (play(team, env, 300, seed=1), team.traffic.messages) == expected


@pytest.mark.parametrize(
    ("name", "settings"),
    [("CoopLSVI", {"threshold": 0}), ("LSVIUCB", {}), ("AsyncCoopLSVIUCB", {"alpha": 0})],
)
def test_mdp_baselines_that_always_share_are_one_pooled_agent(name, settings):
    env = make("LinearMDP")
    size = {"n_agents": 3} if name == "CoopLSVI" else {}
    team = getattr(agents, name)(env, seed=0, **size, **settings)
    assert play(team, env, 60) == play(Pooled(env, seed=0, **size), env, 60)
    assert team.traffic.messages == {"CoopLSVI": 360, "LSVIUCB": 0}.get(name, 120)


@pytest.mark.parametrize(
    ("cls", "name", "env_arguments", "arguments"),
    [
        (AsyncNLinUCB, "LinearBandit", {"min_arms": 2}, {"download_on_join": True}),
        (AsyncNLinUCB, "LinearBandit", {}, {"functions": Mean()}),
        (AsyncNLinUCB, "LogisticBandit", {}, {"functions": "logistic"}),
        (AsyncNLinUCB, "NeuralBandit", {"dim": 3}, {"functions": "kernel"}),
        (
            AsyncNLinUCB,
            "DatasetBandit",
            {"data": clinic_table(), "label": "outcome", "site": "site"},
            {},
        ),
        (AsyncNLSVIUCB, "QuadraticMDP", {}, {"functions": "quadratic"}),
        (AsyncNLSVIUCB, "RiverSwim", {"max_episode_steps": 7}, {"functions": "tabular"}),
        (AsyncNLSVIUCB, "CombinationLock", {"horizon": 3}, {}),
        (AsyncNLSVIUCB, "HardQLearning", {"max_episode_steps": 9}, {"functions": "tabular"}),
        (agents.FedLinUCB, "LinearBandit", {}, {"alpha": 3}),
        (agents.AsyncCoopLSVIUCB, "LinearMDP", {}, {}),
        (Independent, "LinearBandit", {}, {"alpha": 1}),
        (agents.AsyncThompson, "LinearBandit", {"min_arms": 2}, {}),
        (agents.AsyncThompson, "RiverSwim", {"horizon": 4}, {"functions": "tabular"}),
        (agents.AsyncSquareCB, "LinearBandit", {"min_arms": 2}, {}),
    ],
)
def test_the_two_drivers_agree(cls, name, env_arguments, arguments, monkeypatch, block_episodes):
    monkeypatch.setattr("fedgym.experiments.running.blocks.MAX_WINDOW", 300)
    results = []
    for wrap in (lambda env: env, gym.Wrapper):  # any other wrapper makes `run` step
        env = wrap(make(name, **env_arguments))
        team = cls(env, n_agents=3, seed=0, **arguments)
        results.append([fedgym.run(team, env, steps=n, seed=n) for n in (701, 100)])
    for quick, plain in zip(*results, strict=True):
        assert_same_result(quick, plain)
    whole = [np.count_nonzero(each.lengths == each.lengths[0]) for each in results[0]]
    assert sum(block_episodes) == sum(whole)


def regret(name, cls, episodes, seed=0, n_agents=8, **arguments):
    env = make(name, instance_seed=seed)
    team = cls(env, n_agents=n_agents, seed=seed, **arguments)
    return fedgym.run(team, env, episodes=episodes, seed=seed).regret[-1]


@pytest.mark.parametrize(
    ("name", "cls", "episodes"),
    [("QuadraticBandit", AsyncNLinUCB, 5000), ("QuadraticMDP", AsyncNLSVIUCB, 1500)],
)
@pytest.mark.slow
def test_the_right_class_and_cooperation_both_pay(name, cls, episodes):
    together = regret(name, cls, episodes, functions="quadratic")
    assert together < regret(name, cls, episodes) / 10
    assert together < regret(name, Independent, episodes, functions="quadratic") / 2


def test_messages_grow_slowly():
    env = make("LinearBandit")
    messages = fedgym.run(
        AsyncNLinUCB(env, n_agents=8, seed=0), env, episodes=10**5, seed=0
    ).messages
    assert messages[-1] < 2 * messages[10**4 - 1]


def test_a_download_on_joining_saves_late_agents_their_first_mistake():
    joined, fresh = (
        regret("LinearBandit", AsyncNLinUCB, 3000, n_agents=64, download_on_join=flag)
        for flag in (True, False)
    )
    assert joined < fresh / 2


def test_digits():
    env = make("DigitsBandit")
    team = AsyncNLinUCB(env, n_agents=8, functions="kernel", seed=0)
    result = fedgym.run(team, env, episodes=1797, seed=0)
    assert result.regret[-1] <= 280
    assert result.exchanges[-1] <= 600


@pytest.mark.parametrize(
    ("name", "functions"), [("RiverSwim", "tabular"), ("CombinationLock", "linear")]
)
@pytest.mark.slow
def test_hard_exploration(name, functions):
    env = make(name)
    team = AsyncNLSVIUCB(env, n_agents=8, functions=functions, seed=0)
    returns = fedgym.run(team, env, episodes=3000, seed=0).returns
    assert returns[-500:].mean() > 0.9 * env.unwrapped.optimal_return


def test_the_logistic_class_beats_a_linear_one_with_no_intercept_on_its_bandit():
    settings = {"functions": "logistic"}, {"functions": "linear", "ridge": 0.1}
    both = [regret("LogisticBandit", AsyncNLinUCB, 5000, **each) for each in settings]
    assert both[0] < both[1]


def test_lemma_6_3_the_server_is_never_far_behind():
    env, alpha = make("LinearBandit", dim=3), 0.5
    team, everything = AsyncNLinUCB(env, n_agents=4, alpha=alpha, ridge=1, seed=0), np.eye(3)
    for t in range(300):
        obs, _ = env.reset(seed=t)
        arms, action = obs.reshape(-1, 3), team[t % 4].act(obs)
        team[t % 4].observe(obs, action, env.step(action)[1], obs, True, False)
        everything += np.outer(arms[action], arms[action])
        pooled = np.einsum("ai,ij,aj->a", arms, np.linalg.inv(everything), arms)
        assert (team.estimate(obs)[1] ** 2 <= (1 + 4 * alpha) * pooled).all()


def test_the_theorys_beta_is_optimistic_on_a_bandit():
    env = make("LinearBandit", dim=3)
    theory = {"alpha": "theory", "beta": "theory", "total_episodes": 200, "noise": 0.1}
    team = AsyncNLinUCB(env, n_agents=4, seed=0, **theory)
    assert team.alpha == 1 / 16
    for seed in range(10):
        obs, _ = env.reset(seed=seed)
        fedgym.run(team, env, episodes=20)
        values, widths = team.estimate(obs)
        assert (abs(values - obs.reshape(-1, 3) @ env.unwrapped.theta) <= team.beta * widths).all()


def test_the_theorys_beta_on_an_mdp_is_the_formula():
    env, tables = make("RiverSwim", horizon=3, n_states=3), np.zeros((4, 3, 2))
    theory = {"beta": "theory", "total_episodes": 100, "delta": 0.1}
    team = AsyncNLSVIUCB(env, n_agents=2, functions=Finite(tables), alpha=4, ridge=9, **theory)
    log_n = 2 * np.log(4) + 4**2 * np.log1p(2 * 3 * (20 * 100 * 3) / 3)
    beta = 12 * (3 + 3 * (3 + 4) * np.sqrt(np.log(3 * 3 * 2 / 0.1) + log_n))
    assert team.beta == pytest.approx(np.sqrt(beta**2 + 9))


@pytest.mark.parametrize(("beta", "optimistic"), [(0, False), (2, True)])
def test_a_bonus_far_below_the_values_keeps_q_above_q_star(beta, optimistic):
    """The theory's β is so large that any fit would pass. This one needs a sound fit and width."""
    env = make("LinearMDP")
    team = AsyncNLSVIUCB(env, n_agents=2, beta=beta, seed=0)
    fedgym.run(team, env, episodes=2000, seed=0)
    best, margins = np.zeros(50), []
    for h in reversed(range(5)):
        optimal = env.unwrapped.step_rewards[h] + env.unwrapped.transitions[h] @ best
        values, widths = team.estimate([[h, s] for s in range(50)])
        margins.append(values + beta * widths - optimal)
        best = optimal.max(axis=1)
    assert (np.min(margins) >= 0) == optimistic
    assert np.median(margins) < best.mean() / 4


def test_the_theorys_beta_for_a_finite_class_is_the_formula():
    env = make("LinearBandit", dim=2)
    functions = Finite([lambda x, k=k: x[:, 0] / k for k in range(1, 6)])
    team = AsyncNLinUCB(
        env, functions=functions, alpha=1, beta="theory", ridge=4, total_episodes=100, delta=0.1
    )
    beta = 6 * (2 + np.sqrt(1.01) + (np.sqrt(2) + 1) * np.sqrt(np.log(3 * 5 / 0.1)))
    assert team.beta == pytest.approx(np.sqrt(beta**2 + 4))


def test_a_policy_is_frozen_until_its_own_agent_talks_and_holds_no_records():
    env = make("CombinationLock", horizon=2)
    team = AsyncNLSVIUCB(env, n_agents=2, alpha=0, seed=0)
    idle, sizes = team.learners[1].model, []
    for _ in range(2):
        result = fedgym.run(team, env, episodes=100, schedule=[0], seed=0)
        sizes.append(result.bytes[-1] - result.bytes[-2])
    assert team.learners[1].model is idle
    assert sizes[0] == sizes[1]


def test_under_a_discount_the_values_approach_q_star():
    env = make("HeterogeneousCoverage", n_actions=2, max_episode_steps=100)
    team = AsyncNLSVIUCB(env, functions="tabular", alpha=0.01, seed=0)
    fedgym.run(team, env, episodes=100, seed=0)
    best = env.unwrapped.mdp.solve().max(axis=1)
    assert team.estimate([0, 1])[0].max(axis=1) == pytest.approx(best, abs=0.3)
