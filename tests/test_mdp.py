import gymnasium as gym
import numpy as np
import pytest
from helpers import make, random_mdp
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize

from fedgym import FiniteMDP
from fedgym.core.robust import worst_case

seeds = st.integers(0, 10_000)


@pytest.mark.parametrize("discount", [0.75, 0.9, 0.99])
def test_the_hard_mdp_has_its_closed_form(discount):
    q, top = make("HardQLearning", discount=discount).unwrapped.mdp.solve(), 1 / (1 - discount)
    expected = [[0, -np.inf], [0.75 * top] * 2, [0.75 * top, -np.inf], [top, -np.inf]]
    np.testing.assert_allclose(q, expected, atol=1e-9)


@given(seeds)
def test_the_solver_agrees_with_a_linear_program(seed):
    mdp = random_mdp(seed)
    backups = (mdp.discount * mdp.transitions - np.eye(4)[:, None]).reshape(-1, 4)
    values = optimize.linprog(np.ones(4), backups, -mdp.rewards.ravel(), bounds=(None, None)).x
    assert mdp.solve().max(axis=1) == pytest.approx(values)
    assert mdp.evaluate(mdp.solve().argmax(axis=1)) == pytest.approx(values)


def test_the_value_of_a_random_policy_is_its_series():
    mdp, policy = random_mdp(0), np.full((4, 3), 1 / 3)
    chain, paid = mdp.transitions.mean(axis=1), mdp.rewards.mean(axis=1)
    series = sum(np.linalg.matrix_power(0.9 * chain, t) @ paid for t in range(300))
    assert mdp.evaluate(policy) == pytest.approx(series)


def row_and_values(seed):
    rng = np.random.default_rng(seed)
    row = rng.dirichlet(np.ones(5)) * (rng.permutation(5) > seed % 3 - 1)  # some have zeros
    return row / row.sum(), rng.random(5).round(1)  # and some have ties


@given(seeds, st.floats(0.001, 1))
def test_the_total_variation_backup_agrees_with_a_linear_program(seed, radius):
    row, values = row_and_values(seed)
    eye, ones = np.eye(5), np.ones(5)
    above = np.block([[eye, -eye], [-eye, -eye], [0 * ones, ones / 2]])  # over P and |P − P₀|
    total = [np.append(ones, 0 * ones)]
    best = optimize.linprog(np.append(values, 0 * ones), above, [*row, *-row, radius], total, [1])
    assert worst_case(row, values, "tv", radius) @ values == pytest.approx(best.fun, abs=1e-7)


@given(seeds, st.floats(0.001, 20))
def test_the_chi_squared_backup_agrees_with_the_primal_and_the_dual(seed, radius):
    row, values = row_and_values(seed)
    worst, support = worst_case(row, values, "chi2", radius), row > 0
    assert (worst >= 0).all() and worst[support].sum() == pytest.approx(1)
    assert ((worst - row)[support] ** 2 / row[support]).sum() <= radius + 1e-9

    def negative_dual(level):
        clipped = np.minimum(values, level)
        return np.sqrt(radius * row @ (clipped - row @ clipped) ** 2) - row @ clipped

    pieces = zip([0, *sorted(values)], sorted(values), strict=False)
    fits = [
        optimize.minimize_scalar(negative_dual, bounds=p, options={"xatol": 1e-9}) for p in pieces
    ]
    assert worst @ values == pytest.approx(-min(fit.fun for fit in fits), abs=1e-6)


@given(seeds, st.sampled_from(["tv", "chi2"]))
def test_the_robust_solver_agrees_with_value_iteration(seed, ball):
    mdp, q = random_mdp(seed, discount=0.8), np.zeros((4, 3))
    for _ in range(120):
        values = q.max(axis=1)
        q = mdp.rewards + 0.8 * worst_case(mdp.transitions, values, ball, 0.3) @ values
    assert mdp.solve(ball, 0.3) == pytest.approx(q, abs=1e-8)
    assert (q <= mdp.solve() + 1e-9).all()


def test_a_row_must_sum_to_one_within_rounding():
    assert FiniteMDP(np.full((10, 1, 10), 0.1), np.zeros((10, 1)), 0.9).solve().max() == 0
    transitions = np.full((3, 2, 3), 1 / 3)
    transitions[2, 1] = 0.45, 0.9, 0.45
    with pytest.raises(ValueError, match=r"\(s, a\) = \(2, 1\)"):
        FiniteMDP(transitions, np.zeros((3, 2)), 0.9)


def test_an_illegal_action_is_left_out_of_every_max():
    mdp = FiniteMDP([[[1], [0]]], [[-1, 0]], 0.5, action_mask=[[1, 0]])
    for ball in ((), ("tv", 0.1), ("chi2", 0.1)):
        assert mdp.solve(*ball).tolist() == [[-2, -np.inf]]


def test_it_converges_in_value():
    mdp = FiniteMDP(random_mdp(0).transitions, np.ones((4, 3)), 0.99)
    assert mdp.solve() == pytest.approx(100)
    assert mdp.solve("chi2", 1) == pytest.approx(100)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: random_mdp(0, discount=1), "discount"),
        (lambda: random_mdp(0).solve("kl", 0.1), "'tv', 'chi2'"),
        (lambda: random_mdp(0).solve(radius=0.1), "uncertainty"),
        (lambda: random_mdp(0).solve("tv", -0.1), "radius"),
        (lambda: FiniteMDP([[[1]]], [[np.nan]], 0.9), "rewards"),
        (lambda: FiniteMDP([[[1]]], [[0]], 0.9, [[0]]), "every state"),
        (lambda: FiniteMDP.from_env(gym.make("FrozenLake-v1")), "discount="),
        (lambda: FiniteMDP.from_env(gym.make("CartPole-v1"), 0.9), "table P"),
    ],
)
def test_errors_name_their_cause(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


def test_toy_text_envs_keep_their_numbers_and_end_where_they_end():
    cliff = FiniteMDP.from_env(gym.make("CliffWalking-v1"), 0.9)
    assert cliff.solve()[36].max() == pytest.approx(-(1 - 0.9**13) / 0.1)
    lake = FiniteMDP.from_env(gym.make("FrozenLake-v1"), 0.99)
    assert lake.solve()[0].max() == pytest.approx(0.542, abs=0.001)
    assert FiniteMDP.from_env(gym.make("Taxi-v4"), 0.9).solve().max() == pytest.approx(20)


def test_coverage_of_agents_with_an_action_each():
    core = make("HeterogeneousCoverage", n_actions=4, stay=(0.5, 0.5)).unwrapped
    coverage = core.mdp.coverage(core.behavior(4))
    assert coverage.occupancies[1] == pytest.approx(np.array([[0, 0.5, 0, 0]] * 2))
    assert coverage[1:] == pytest.approx((0, 1 / 8, 4, 1))


def test_the_mixing_time_of_a_sticky_chain_and_of_a_cycle():
    def mixing_time(stay):
        mdp = FiniteMDP([[[stay, 1 - stay]], [[1 - stay, stay]]], [[0], [0]], 0.9)
        return mdp.coverage([[1], [1]]).mixing_time

    assert mixing_time(0.99) == np.ceil(np.log(0.5) / np.log(0.98))
    assert mixing_time(0) == np.inf
