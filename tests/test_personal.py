"""Sites that differ."""

import copy
import itertools

import numpy as np
import pytest
from helpers import arms_task, assert_same_result, make, play

import fedgym
from fedgym.agents import Federation, FedSynQ
from fedgym.agents.functions import Kernel
from fedgym.agents.functions.shared_ridge import SharedRidge, SharedTable, factor_of
from fedgym.agents.lsvi.personalisation import ALIKE
from fedgym.agents.lsvi.statistics import Transitions
from fedgym.service import wire


def sites(n, heterogeneity, name="LinearBandit"):
    return [make(name, heterogeneity=heterogeneity, site_index=m) for m in range(n)]


@pytest.mark.parametrize("tabular", [False, True])
def test_the_fit_is_the_posterior_of_one_big_regression(tabular):
    rng, d, ridge, strength = np.random.default_rng(0), 4, 0.3, 2.0
    xs = [
        np.eye(d)[rng.integers(d, size=n)] if tabular else rng.normal(size=(n, d))
        for n in (2, 9, 5)
    ]
    ys = [rng.normal(size=len(x)) for x in xs]
    factors = [factor_of((x.T @ x).diagonal() if tabular else x.T @ x) for x in xs]
    moments = [y @ x for x, y in zip(xs, ys, strict=True)]
    model = (SharedTable if tabular else SharedRidge)(factors, ridge, strength)
    shared, own = model.weights(moments)

    def lifted(x, site):  # the features of (θ, δ₀, δ₁, δ₂, and the δ of a site with no data)
        return np.hstack([x] + [x * (m == site) for m in range(4)])

    big = np.vstack([lifted(x, m) for m, x in enumerate(xs)])
    prior = np.repeat([ridge] + [strength] * 4, d)
    covariance, y = np.linalg.inv(big.T @ big + np.diag(prior)), np.concatenate(ys)
    shown = np.arange(d)[:, None] if tabular else np.eye(d)
    for site, theta in enumerate([*own, shared]):
        at, width = lifted(np.eye(d), site), model.width(site if site < 3 else None)
        assert model.function(theta)(shown) == pytest.approx(at @ covariance @ big.T @ y)
        assert width(shown) ** 2 == pytest.approx((at @ covariance @ at.T).diagonal())
    marginal = np.eye(len(y)) + big / prior @ big.T
    expected = y @ y - y @ np.linalg.solve(marginal, y), np.linalg.slogdet(marginal)[1]
    assert (model.explained(moments), model.log_volume) == pytest.approx(expected)


def test_it_learns_how_much_the_sites_differ(tmp_path):
    strengths = []
    for heterogeneity in (0, 0.3, 1):
        envs = sites(4, heterogeneity)
        team = Federation(envs[0], n_agents=4, personal=True, seed=0)
        assert fedgym.run(team, envs, episodes=600, seed=0).regret[-1] < 30
        strengths.append(team.server.strength)
    assert strengths == sorted(set(strengths), reverse=True)
    team.save(tmp_path / "team")
    assert play(fedgym.load(tmp_path / "team"), envs[0], 60) == play(team, envs[0], 60)


def learnt_by_sites(team, slopes, uploads, rng):
    """Each site in turn sends five rows. Returns each upload, and the server before it."""
    history = []
    for turn in range(uploads):
        site, server = turn % len(slopes), copy.copy(team.server)
        x = rng.uniform(-1, 1, (5, 2))
        y = x @ slopes[site] + rng.normal(0, 0.1, 5)
        team.server.add(site, Transitions.of(np.zeros(5, int), x, np.zeros(5, int), y))
        history.append((site, x, y, server))
    return history


def test_the_error_saved_is_that_of_literal_forecasts():
    task = arms_task(1, 2, input_norm=2.0, reward_range=(-3, 3))
    team = Federation(task, n_agents=3, personal=True, ridge=0.5, seed=0)
    slopes = np.array([[1, 0], [0.5, 0.5], [0, 1]])
    history = learnt_by_sites(team, slopes, 15, np.random.default_rng(0))

    def lifted(x, site):
        return np.hstack([x] + [x * (m == site) for m in range(3)])

    def error(turn, strength):
        big = np.vstack([lifted(x, site) for site, x, *_ in history[:turn]])
        targets = np.concatenate([y for _, _, y, _ in history[:turn]])
        prior = np.diag(np.repeat([0.5] + [strength] * 3, 2))
        site, x, y, _ = history[turn]
        theta = np.linalg.solve(big.T @ big + prior, big.T @ targets)
        return np.sum((y - lifted(x, site) @ theta) ** 2)

    saved = sum(error(t, ALIKE) - error(t, history[t][3].precision) for t in range(3, 15))
    assert saved > 1
    assert team.server.error_saved == pytest.approx(saved)


def test_a_few_odd_rows_do_not_pass_for_a_difference_between_sites():
    team = Federation(arms_task(1, 2, input_norm=2.0), n_agents=4, personal=True, seed=0)
    rng, alike = np.random.default_rng(0), np.ones((4, 2))
    learnt_by_sites(team, alike, 4, rng)
    learnt_by_sites(team, -alike[:1], 2, rng)
    learnt_by_sites(team, alike, 12, rng)
    assert team.server.precision < team.server.strength == ALIKE


def test_sites_that_are_found_alike_play_and_talk_as_the_shared_team():
    env = make("LinearBandit")
    personal, shared = (
        Federation(env, n_agents=4, personal=flag, seed=0) for flag in (True, False)
    )
    assert_same_result(
        *(fedgym.run(each, env, episodes=400, seed=0) for each in (personal, shared))
    )


def test_updates_rebuild_each_sites_model_as_the_team_parts_and_joins_again():
    team = Federation(
        arms_task(1, 2, input_norm=2.0), n_agents=2, functions=Kernel(100), seed=0, personal=True
    )
    rng, server = np.random.default_rng(0), team.server
    shared, moved = [], 0
    for turn in range(60):
        site, x = turn % 2, rng.uniform(-1, 1, (3, 2))
        y = x[:, 0] + rng.normal(0, 0.1, 3) + 3 * (turn in (3, 5))
        server.add(site, Transitions.of(np.zeros(3, int), x, np.zeros(3, int), y))
        learner = team.learners[site]
        delta = wire.decode(wire.encode(server.delta(site, learner.holds())))
        learner.download(learner.patched(delta))
        found = np.array(team.estimate(x, site))
        whole, learner.model = learner.model, server.model(site)
        assert found == pytest.approx(np.array(team.estimate(x, site)), rel=1e-3, abs=1e-3)
        learner.model = whole
        shared.append(server.strength == ALIKE)
        moved += delta.builds_on_held
    assert [alike for alike, _ in itertools.groupby(shared)][:3] == [True, False, True]
    assert moved > 10


@pytest.mark.parametrize("discount", [None, 0.8])
def test_in_an_mdp_each_site_gets_its_own_policy(discount):
    moves = np.eye(2)[[[0, 1], [0, 1]]]
    mdps = [fedgym.FiniteMDP(kernel, [[0, 0], [1, 1]], 0.8) for kernel in (moves, moves[:, ::-1])]
    envs = [make("FiniteMDP", mdp=mdp, max_episode_steps=4) for mdp in mdps]
    task = fedgym.Task(envs[0].observation_space, envs[0].action_space, 4)
    team = Federation(
        task, n_agents=2, functions="tabular", personal=True, discount=discount, seed=0
    )
    fedgym.run(team, envs, episodes=150, seed=0)
    assert [member.predict(np.arange(2))[0].tolist() for member in team] == [[1, 1], [0, 0]]


def test_over_http_each_site_gets_its_own_model(deployment):
    deployment.file.write_text(
        'agent = "Federation"\nenv = "LinearBandit"\npersonal = true\nseed = 0\nn_agents = 2'
        '\nshare = "rows"'
    )
    envs = sites(2, 1)
    remote = [deployment.start().connect("a", seed=0), deployment.connect("b", seed=0, index=1)]
    team = Federation(envs[0], n_agents=2, personal=True, download_on_join=False, seed=0)
    found, expected = (
        fedgym.run(each, envs, episodes=150, seed=0).returns for each in (remote, team)
    )
    np.testing.assert_array_equal(found, expected)


def test_heterogeneity_is_the_angle_from_the_shared_parameter():
    shared = make("LinearBandit").unwrapped.theta
    thetas = [e.unwrapped.theta for e in sites(2, 0.6)]
    assert np.array(thetas) @ shared == pytest.approx([0.8, 0.8])
    assert np.linalg.norm(thetas, axis=1) == pytest.approx([1, 1])
    for name in ("LogisticBandit", "QuadraticBandit", "NeuralBandit"):
        first, second = (env.unwrapped.mean_reward(np.eye(10)) for env in sites(2, 0.6, name))
        assert 0 < np.abs(first - second).max() <= 2


@pytest.mark.parametrize(("wind", "value"), [(0, 275.02), (0.5, 133.97), (1, 55.13)])
def test_the_windy_cliff_has_the_published_values(wind, value):
    assert make("WindyCliff", wind=wind).unwrapped.mdp.solve()[12].max() == pytest.approx(
        value, abs=0.01
    )


@pytest.mark.slow
def test_qavg_at_every_step_reaches_the_mean_kernels_values(tmp_path):
    envs = [make("WindyCliff", wind=wind) for wind in (0, 1, 0.2, 0.8, 0.5)]
    FedSynQ(envs, sync_period=1, learning_rate=0.01, seed=0).save(tmp_path / "team")
    found = fedgym.load(tmp_path / "team").learn(30_000).q_values
    assert found == pytest.approx(envs[-1].unwrapped.mdp.solve(), abs=8)
