import gymnasium as gym
import numpy as np
import pytest
from helpers import assert_same_result, make, random_mdp

import fedgym
from fedgym.agents import (
    DoubleQLearning,
    FedAsynQ,
    FedSynQ,
    QLearning,
    RobustValueIteration,
    SyncQLearning,
    VarianceReducedQLearning,
)
from fedgym.core.alias import draw_outcome
from fedgym.core.randomness import generator

MDP = random_mdp(0, discount=0.8)
UNIFORM = np.full((4, 3), 1 / 3)
LAKE = fedgym.FiniteMDP.from_env(gym.make("FrozenLake-v1"), 0.9)


def transitions(n):
    rng = np.random.default_rng(0)
    for _ in range(n):
        yield (
            *rng.integers([4, 3]),
            rng.normal(),
            rng.integers(4),
            rng.random() < 0.1,
            rng.random() < 0.1,
        )


@pytest.mark.parametrize(
    ("given", "rate"),
    [
        (0.3, lambda t: 0.3),
        ("rescaled_linear", lambda t: 1 / (1 + 0.2 * t)),
        (lambda t: 1 / t,) * 2,
    ],
)
def test_q_learning_is_the_plain_rule(given, rate):
    agent, q, t = QLearning(MDP.task, learning_rate=given), np.zeros((4, 3)), np.zeros((4, 3))
    for s, a, r, following, terminated, truncated in transitions(500):
        agent.observe(s, a, r, following, terminated, truncated)
        t[s, a] += 1
        q[s, a] += rate(t[s, a]) * (r + 0.8 * q[following].max() * (not terminated) - q[s, a])
    assert agent.q_values == pytest.approx(q)


def test_double_q_learning_is_the_plain_rule():
    agent, q = DoubleQLearning(MDP.task, learning_rate=0.3, seed=0), np.zeros((2, 4, 3))
    coins = generator(0, "coins")
    for s, a, r, following, terminated, truncated in transitions(500):
        agent.observe(s, a, r, following, terminated, truncated)
        own, other = q[::-1] if coins.random() < 0.5 else q
        future = other[following, own[following].argmax()] * (not terminated)
        own[s, a] += 0.3 * (r + 0.8 * future - own[s, a])
    assert agent.q_values == pytest.approx(q.mean(axis=0))


@pytest.mark.parametrize("averaging", ["equal", "importance"])
def test_fed_asyn_q_is_the_plain_rule(averaging):
    team = FedAsynQ(MDP.task, n_agents=3, learning_rate=0.3, sync_period=4, averaging=averaging)
    q, visits = np.zeros((2, 3, 4, 3))
    for t, (s, a, r, following, terminated, truncated) in enumerate(transitions(600), 1):
        team[k := t % 3].observe(s, a, r, following, terminated, truncated)
        q[k, s, a] += 0.3 * (r + 0.8 * q[k, following].max() * (not terminated) - q[k, s, a])
        visits[k, s, a] += 1
        if t % 12 == 0:
            weights = 0.7**-visits if averaging == "importance" else np.ones_like(q)
            q[:], visits[:] = np.average(q, axis=0, weights=weights), 0
    assert team.q_values == pytest.approx(q[0])
    tables = 3 if averaging == "importance" else 2
    assert team.traffic.totals() == (150, 300, 150 * tables * 96)


@pytest.mark.parametrize("budget", [{"steps": 1000}, {"episodes": 50}])
@pytest.mark.parametrize(
    "env", [make("HardQLearning", max_episode_steps=7), make("FiniteMDP", mdp=LAKE)]
)
@pytest.mark.parametrize(
    ("cls", "arguments"),
    [
        (QLearning, {}),
        (DoubleQLearning, {"epsilon": 0.5}),
        (FedAsynQ, {"n_agents": 3, "sync_period": 4, "averaging": "importance"}),
    ],
)
def test_the_compiled_loop_agrees_with_stepping(cls, arguments, env, budget, monkeypatch):
    monkeypatch.setattr("fedgym.experiments.running.compiled.CHUNK", 300)
    quick, plain = (cls(env, seed=0, **arguments) for _ in range(2))
    for seed in range(2):
        expected = fedgym.run(plain, gym.Wrapper(env), seed=seed, **budget)
        assert_same_result(fedgym.run(quick, env, seed=seed, **budget), expected)
    np.testing.assert_array_equal(quick.q_values, plain.q_values)


def test_actions_follow_the_behaviour_or_epsilon():
    def shares(**arguments):
        agent = QLearning(MDP.task, seed=0, **arguments)
        agent.observe(0, 2, 1, 0, True, False)
        return np.bincount([agent.act(0) for _ in range(5000)], minlength=3) / 5000

    assert shares(behavior=[[0.2, 0.8, 0]] * 4) == pytest.approx([0.2, 0.8, 0], abs=0.02)
    assert shares(epsilon=0.3) == pytest.approx([0.1, 0.1, 0.8], abs=0.02)


def test_masks_from_info_are_kept_to():
    env = gym.make("Taxi-v4")
    agent = QLearning(env, discount=0.9, learning_rate=1, seed=0)
    assert fedgym.run(agent, env, episodes=1200, seed=0).returns[-100:].mean() > 0
    obs, info = env.reset(seed=0)
    assert np.isfinite(agent.q_values[obs]).tolist() == (info["action_mask"] == 1).tolist()


def sampled_update(agent, rng, q):
    """T̂ on fresh draws, for any number of tables."""
    drawn = draw_outcome(agent.sampler.table, np.arange(12), rng.random(12)).reshape(4, 3)
    return [MDP.rewards + 0.8 * each.max(axis=1)[drawn] for each in q]


def test_fed_syn_q_is_the_plain_rule():
    team, rng = FedSynQ(MDP, n_agents=3, sync_period=4, seed=0), generator(0, "samples")
    q = np.zeros((3, 4, 3))
    for t in range(1, 41):
        for k in range(3):
            q[k] += 0.1 * (sampled_update(team, rng, [q[k]])[0] - q[k])
        if t % 4 == 0:
            q[:] = q.mean(axis=0)
    assert team.learn(7).learn(33).q_values == pytest.approx(q[0])
    assert team.traffic.messages == 60


def test_variance_reduced_q_learning_is_the_plain_rule():
    agent = VarianceReducedQLearning(MDP, batch=0.099, length=0.159, seed=0)
    rng, q = generator(0, "samples"), np.zeros((4, 3))
    for batch in (10, 40):
        anchor = q
        recentred = MDP.rewards + 0.8 * agent.sampler.tally(rng, batch) @ q.max(axis=1) / batch
        for k in range(1, 21):
            own, anchored = sampled_update(agent, rng, [q, anchor])
            q = q + (own - anchored + recentred - q) / (1 + 0.2 * k)
    assert agent.learn(90).q_values == pytest.approx(q)


def test_federations_of_one_are_the_single_agent_methods():
    env, same = make("FiniteMDP", mdp=MDP), {"learning_rate": 0.1, "seed": 0}
    assert FedSynQ(env, **same).learn(50).q_values == pytest.approx(
        SyncQLearning(env, **same).learn(50).q_values
    )
    team, alone = FedAsynQ(env, behavior=UNIFORM, **same), QLearning(env, behavior=UNIFORM, **same)
    for agent in (team, alone):
        fedgym.run(agent, env, steps=500, seed=0)
    assert team.q_values == pytest.approx(alone.q_values)


def test_a_sync_period_of_one_is_a_minibatch():
    team, rng = FedSynQ(MDP, n_agents=5, sync_period=1, seed=0), generator(0, "samples")
    q = np.zeros((4, 3))
    for _ in range(20):
        q += 0.1 * (np.mean([sampled_update(team, rng, [q])[0] for _ in range(5)], axis=0) - q)
    assert team.learn(20).q_values == pytest.approx(q)


def test_importance_weights_do_not_overflow_in_a_long_period():
    team = FedAsynQ(
        MDP.task, n_agents=2, learning_rate=0.9, sync_period=400, averaging="importance"
    )
    for _ in range(400):
        team[0].observe(0, 0, 1, 0, True, False)
        team[1].observe(0, 1, 2, 0, True, False)
    assert team.q_values[0] == pytest.approx([1, 2, 0])


@pytest.mark.parametrize("mdp", [MDP, LAKE, make("HardQLearning", discount=0.8).unwrapped.mdp])
@pytest.mark.parametrize("cls", [SyncQLearning, VarianceReducedQLearning, RobustValueIteration])
def test_generative_agents_find_q_star(cls, mdp):
    np.testing.assert_allclose(cls(mdp, seed=0).learn(200_000).q_values, mdp.solve(), atol=0.04)


@pytest.mark.parametrize("ball", ["tv", "chi2"])
def test_robust_value_iteration_finds_the_robust_q_star(ball):
    agent = RobustValueIteration(MDP, uncertainty=ball, radius=0.2, seed=0).learn(10**7)
    assert agent.q_values == pytest.approx(MDP.solve(ball, 0.2), abs=0.003)
    assert agent.predict(np.arange(4))[0].tolist() == MDP.solve(ball, 0.2).argmax(axis=1).tolist()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"learning_rate": 0}, "learning_rate"),
        ({"learning_rate": "linear"}, "rescaled_linear"),
        ({"learning_rate": 1, "averaging": "importance"}, "constant"),
        ({"learning_rate": "rescaled_linear", "averaging": "importance"}, "constant"),
        ({"averaging": "mean"}, "'equal', 'importance'"),
        ({"sync_period": 0}, "sync_period"),
        ({"behavior": np.ones((4, 3))}, "sum to 1"),
        ({"behavior": [UNIFORM] * 3}, r"\(2, 4, 3\)"),
    ],
)
def test_bad_settings(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        FedAsynQ(MDP.task, n_agents=2, **arguments)
