import itertools

import numpy as np
import pytest
import torch
from helpers import Mean, arms_task, make
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor

import fedgym
from fedgym.agents import AsyncNLinUCB, AsyncNLSVIUCB, RandomAgent
from fedgym.agents.functions import Finite, Kernel, Linear, Logistic, Neural
from fedgym.agents.functions.base import Domain
from fedgym.agents.functions.ridge import Ellipsoid, Weights, low_rank_update

seeds = st.integers(0, 1000)


def assert_definition_4_1(values, seen, width, regulariser, slack):
    """`values` [F, n] are a class's functions at n inputs, of which the first `seen` are data."""
    gaps = np.abs(values[:, None] - values[None])
    distances = (gaps[..., :seen] ** 2).sum(axis=-1, keepdims=True)
    supremum = (gaps / np.sqrt(regulariser + distances)).max(axis=(0, 1))
    assert (supremum <= width * (1 + 1e-9)).all()
    assert (width <= slack * supremum).all()
    for beta in (0.1, 1, 3):
        widest = np.where(distances <= beta**2, gaps, 0).max(axis=(0, 1))
        assert (widest <= np.sqrt(beta**2 + regulariser) * width * (1 + 1e-9)).all()


def circle(radius, n=240):
    angles = np.linspace(0, 2 * np.pi, n, endpoint=False)
    return radius * np.column_stack([np.cos(angles), np.sin(angles)])


@given(seeds, st.integers(0, 6))
def test_the_finite_class_meets_definition_4_1_exactly(seed, seen):
    table = np.random.default_rng(seed).random((6, 4, 2))
    functions = Finite(table).bound_to(Domain(1, n_pairs=8), ridge=0.5)
    features = functions.features(np.arange(8)[:, None])
    width = functions.width(features[:seen], np.ones(seen))(features)
    assert_definition_4_1(table.reshape(6, 8), seen, width, 0.5, slack=1 + 1e-9)


@given(seeds, st.integers(0, 6))
def test_the_linear_class_meets_definition_4_1(seed, seen):
    x, norm, ridge = np.random.default_rng(seed).normal(size=(8, 2)), 1.5, 0.2
    width = Linear().bound_to(Domain(2), ridge).width(x[:seen], np.ones(seen))(x)
    assert_definition_4_1(circle(norm) @ x.T, seen, width, 4 * norm**2 * ridge, slack=1.01)


@given(seeds, st.integers(0, 6))
def test_the_logistic_class_meets_definition_4_1_within_its_slopes(seed, seen):
    x, functions = np.random.default_rng(seed).permutation(circle(1))[:8], Logistic(norm=2)
    width = functions.bound_to(Domain(2), 0.01).width(x[:seen], np.ones(seen))(x)
    slack = (0.25 / functions.flattest) ** 2
    assert_definition_4_1(special.expit(circle(2) @ x.T), seen, width, 4 * 2**2 * 0.01, slack)


@given(seeds)
def test_fits_match_independent_solvers(seed):
    rng = np.random.default_rng(seed)
    x, y, counts = rng.normal(size=(12, 3)), rng.random(12), rng.integers(1, 4, 12) * 1.0
    domain = Domain(3, reward_range=(0, 1))
    ridge = Ridge(0.3, fit_intercept=False).fit(x, y, counts)
    assert Linear().bound_to(domain, 0.3).fit(x, y, counts)(x) == pytest.approx(ridge.predict(x))

    def loss(theta):
        return counts @ (np.logaddexp(0, x @ theta) - y * (x @ theta)) + 0.05 * theta @ theta

    best = optimize.minimize(loss, np.zeros(3)).x
    assert Logistic().bound_to(domain).fit(x, y, counts).theta == pytest.approx(best, abs=1e-3)
    values = rng.random((12, 5))
    chosen = Finite([np.sum] * 5).bound_to(domain).fit(values, y, counts)(values)
    assert chosen == pytest.approx(values[:, (counts @ (values - y[:, None]) ** 2).argmin()])


def test_fourier_features_approach_the_gaussian_kernel():
    x = np.random.default_rng(0).normal(size=(6, 3)) / 2
    features = Kernel(10_000, length_scale=0.8, slope=0.5).bound_to(Domain(3)).features(x)
    squared = ((x[:, None] - x) ** 2).sum(axis=-1)
    expected = 1 + 0.25 * x @ x.T + np.exp(-squared / (2 * 0.8**2))
    assert features @ features.T == pytest.approx(expected, abs=0.04)


def test_widths_survive_huge_nearly_collinear_features():
    rng = np.random.default_rng(0)
    x = 1e4 * (np.ones(20) + 1e-9 * rng.normal(size=(20_000, 20)))
    for ridge in (1, 1e-8):
        widths = Linear().bound_to(Domain(20), ridge).width(x, np.ones(len(x)))(x[:50])
        assert (widths > 0).all()
        assert (widths <= 1).all()  # as at any point of the data


def test_with_no_data_a_unit_arm_has_width_one_over_root_ridge():
    assert AsyncNLinUCB(arms_task(1, 2), ridge=0.01).estimate([0.6, 0.8])[1] == pytest.approx([10])


def own_module(d):
    return torch.nn.Sequential(torch.nn.Linear(d, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))


CLASSES = {
    **{name: name for name in ("linear", "logistic", "quadratic", "kernel")},
    "neural": Neural(steps=20),
    "module": Neural(own_module, steps=20, learning_rate=0.05),
    "forest": RandomForestRegressor(5),
    "boosting": HistGradientBoostingRegressor(max_iter=10, min_samples_leaf=2),
    "neighbours": KNeighborsRegressor(3),
    "own": Mean(),
}


@pytest.mark.parametrize("functions", CLASSES.values(), ids=CLASSES)
@pytest.mark.parametrize("cls", [AsyncNLinUCB, AsyncNLSVIUCB])
def test_every_class_learns_in_both_algorithms(cls, functions):
    env = (
        make("LinearBandit", dim=2) if cls is AsyncNLinUCB else make("LinearMDP", dim=2, horizon=2)
    )
    team = cls(env, n_agents=2, functions=functions, seed=0)
    learnt, random = (fedgym.run(a, env, episodes=200, seed=0) for a in (team, RandomAgent(env)))
    assert learnt.regret[-1] < random.regret[-1] / 2


def test_a_finite_class_finds_the_true_function_of_a_bandit():
    env = make("LinearBandit", dim=2)
    thetas = [*circle(1, 12), env.unwrapped.theta]
    team = AsyncNLinUCB(env, functions=Finite([lambda x, t=t: x @ t for t in thetas]), seed=0)
    fedgym.run(team, env, episodes=3000, seed=0)
    obs, _ = env.reset()
    assert team.estimate(obs)[0] == pytest.approx(obs.reshape(-1, 2) @ thetas[-1])


def test_a_finite_table_solves_an_mdp():
    env = make("RiverSwim", n_states=2, horizon=2)
    levels = itertools.product([0, 0.01, 0.6, 1, 1.6], repeat=4)
    table = np.array(list(levels)).reshape(-1, 2, 2)[::3]
    team = AsyncNLSVIUCB(env, functions=Finite(table), seed=0)
    result = fedgym.run(team, env, episodes=300, seed=0)
    assert result.returns[-100:].mean() > 0.25  # swimming left earns 0.01


def test_the_neural_class_beats_the_linear_one_on_the_neural_bandit():
    env = make("NeuralBandit")
    neural, linear = (
        fedgym.run(AsyncNLinUCB(env, n_agents=8, functions=f, seed=0), env, episodes=4000, seed=0)
        for f in ("neural", "linear")
    )
    assert neural.regret[-1] < linear.regret[-1] / 2


def test_learning_leaves_the_global_generators_alone():
    env, before = make("LinearBandit"), (np.random.get_state()[1:3], torch.get_rng_state())  # noqa: NPY002
    for functions in (Neural(steps=2), RandomForestRegressor(2)):
        fedgym.run(AsyncNLinUCB(env, functions=functions), env, episodes=5)
    np.testing.assert_equal(np.random.get_state()[1:3], before[0])  # noqa: NPY002
    assert torch.equal(torch.get_rng_state(), before[1])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"functions": LogisticRegression()}, "regressor"),
        ({"functions": torch.nn.Linear(3, 1)}, r"must map \[n, 10\]"),
        ({"functions": Mean(), "beta": "theory", "total_episodes": 9}, "covering number"),
        ({"functions": Finite([lambda x: x])}, "each function must map"),
    ],
)
def test_an_unfit_class_is_refused_at_construction(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        AsyncNLinUCB(make("LinearBandit"), **arguments)


def test_a_class_that_gives_nan_is_named_as_the_cause():
    class Broken(Mean):
        def fit(self, features, targets, counts):
            return lambda x: np.full(len(x), np.nan)

    env = make("LinearBandit")
    with pytest.raises(ValueError, match="function class must give finite"):
        fedgym.run(AsyncNLinUCB(env, functions=Broken(), alpha=0), env, episodes=2)


def test_sparse_rows_have_the_widths_of_a_direct_inverse_through_many_updates():
    rng, d = np.random.default_rng(0), 1024
    x = rng.normal(size=(100, d)) * (rng.random((100, d)) < 0.02)
    fit, widths = Weights(np.zeros(d)), [Ellipsoid(np.eye(d))]
    for start in range(0, 90, 10):
        fit, width = low_rank_update(fit, widths[-1], x[start : start + 10], np.ones(10))
        widths.append(width)
        width(x)
    for n in (20, 90):
        inverse = np.linalg.inv(np.eye(d) + x[:n].T @ x[:n])
        assert widths[n // 10](x) ** 2 == pytest.approx(((x @ inverse) * x).sum(axis=1))
