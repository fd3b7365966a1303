"""Updated fits and compact messages hold what a fresh fit and a whole model do."""

import functools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from helpers import arms_task, make, play
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import fedgym
from fedgym.agents import AsyncNLinUCB, Federation
from fedgym.agents.federation.link import Upload
from fedgym.agents.fitted import updates
from fedgym.agents.functions.shrunk import Shrunk
from fedgym.core.packing import narrowest
from fedgym.service import wire


@given(
    arrays.arrays(
        st.sampled_from([bool, np.int64, float]), arrays.array_shapes(min_dims=0, min_side=0)
    ),
    st.sampled_from([np.array, np.triu, lambda a: np.maximum(a, a.T)]),
)
def test_packing_loses_nothing(array, form):
    if array.ndim == 2 and len(array) == len(array.T):
        array = form(array)
    np.testing.assert_array_equal(wire.decode(wire.encode(array)), array, strict=True)


@pytest.mark.parametrize("numbers", [[2**53 + 1, 1], [2**24 + 1], [-1, 1], [256, 1], [2**40]])
def test_packing_keeps_integers_at_the_edges_of_the_narrow_types(numbers):
    assert wire.decode(wire.encode(np.array(numbers))).tolist() == numbers


@pytest.mark.parametrize("dtype", [complex, str, object, "datetime64[s]"])
def test_an_array_that_is_not_of_real_numbers_is_reckoned_as_it_is(dtype):
    array = np.arange(3).astype(dtype)
    assert narrowest(array) is array


@pytest.mark.parametrize("d", [33, 100])
def test_an_updated_fit_is_the_ridge_fit_at_every_size(d):
    rng = np.random.default_rng(0)
    x, rewards = rng.normal(size=(330, d)) / 10, rng.normal(size=330)
    agent, updated = AsyncNLinUCB(arms_task(1, d), alpha=0, beta=1, ridge=0.5), 0
    for n in range(1, 331):
        agent.observe(x[n - 1], 0, rewards[n - 1], None, True, False)
        updated += isinstance(agent.server.policy.stages[0].widths[0], Shrunk)
        if n % 30 == 0:
            solved = np.linalg.solve(x[:n].T @ x[:n] + 0.5 * np.eye(d), x[-1])
            expected = [[solved @ x[:n].T @ rewards[:n]], [np.sqrt(solved @ x[-1])]]
            np.testing.assert_allclose(agent.estimate(x[-1]), expected, rtol=1e-9)
    assert updated >= 330 - 330 // d


def test_a_client_that_follows_updates_holds_the_servers_model():
    env = make("DigitsBandit")
    team = AsyncNLinUCB(env, functions="kernel", seed=0)
    held, rows, sizes = team.server.policy, env.unwrapped.contexts[:20].astype(float), []
    for seed in range(8):
        play(team, env, 15, seed)
        policy = team.server.policy
        content = wire.encode(updates.compacted(updates.between(updates.Holding.of(held), policy)))
        held = updates.applied(wire.decode(content), held)
        sizes.append(len(content))
        for sent in (held, updates.plain(policy)):
            (_, found), (_, exact) = (
                next(team._scores(p, rows, np.zeros(20))) for p in (sent, policy)
            )
            assert found.values == pytest.approx(exact.values, abs=1e-5)
            assert found.widths == pytest.approx(exact.widths, rel=1e-4)
    assert max(sizes[1:]) < 40_000


def packing(team):
    """A list that gains the size of each of the team's messages, as really packed."""
    sizes, name = [], "x" * 32

    def receive_and_reply(upload, held, exchange):
        policy, holds = exchange(upload, held), updates.Holding.of(held)
        sent = wire.addressed(Upload(name, upload.data), name) | {"holds": list(holds)}
        reply = {"update": updates.compacted(updates.between(holds, policy)), "uploads": 10}
        sizes.extend(len(wire.encode(each | {"epoch": name[:12]})) for each in (sent, reply))
        return policy

    for client in team.clients:
        client.link.exchange = functools.partial(receive_and_reply, exchange=client.link.exchange)
    return sizes


ROWS = {
    "doubles": lambda rng, d: rng.random(d),
    "singles": lambda rng, d: rng.random(d, np.float32).astype(float),
    "whole": lambda rng, d: rng.integers(1000, size=d),
    "binary": lambda rng, d: rng.integers(2, size=d),
    "one-hot": lambda rng, d: np.eye(d)[rng.integers(d)],
    "constant ends": lambda rng, d: np.r_[0, rng.random(d - 2), 0],
    "collinear": lambda rng, d: 1e6 * rng.random() + rng.random(d),
}


@pytest.mark.parametrize("rows", ROWS)
@pytest.mark.parametrize("d", [20, 40])
@pytest.mark.parametrize("every", [1, 100])
def test_reckoned_bytes_follow_the_form_of_the_rows(rows, d, every):
    task = fedgym.Task(spaces.Box(0, 2e6, (d,), np.float64), spaces.Discrete(2), horizon=1)
    team = Federation(task, n_agents=2, ridge=1, trigger=lambda c: c.samples == every, seed=0)
    rng, packed = np.random.default_rng(0), packing(team)
    for t in range(200):
        agent, x = team[t % 2], ROWS[rows](rng, d)
        agent.observe(x, agent.act(x), rng.integers(2), None, True, False)
    assert team.traffic.bytes == pytest.approx(sum(packed), rel=0.1)


@pytest.mark.filterwarnings("ignore:.*may not be learning")
@pytest.mark.parametrize(
    ("name", "episodes", "settings"),
    [
        ("fedgym/DigitsBandit-v0", 400, {"alpha": 50, "ridge": 20}),
        ("fedgym/DigitsBandit-v0", 400, {"min_batch": 10}),
        ("fedgym/DigitsBandit-v0", 20, {"personal": True}),
        ("fedgym/LinearBandit-v0", 1000, {"privacy": fedgym.Privacy(4)}),
        ("fedgym/LogisticBandit-v0", 100, {"functions": "logistic"}),
        ("FrozenLake-v1", 4, {}),
        ("FrozenLake-v1", 4, {"functions": "tabular"}),
        ("Blackjack-v1", 20, {"discount": 0.9}),
        ("CartPole-v1", 3, {"functions": "neural", "discount": 0.9}),
    ],
)
def test_reckoned_bytes_follow_the_form_of_the_model(name, episodes, settings):
    packed = packing(team := Federation(env := gym.make(name), n_agents=2, seed=0, **settings))
    fedgym.run(team, env, episodes=episodes, seed=0)
    assert len(packed) > 4
    assert team.traffic.bytes == pytest.approx(sum(packed), rel=0.1)


@pytest.mark.filterwarnings("ignore:.*may not be learning")
@pytest.mark.parametrize(
    ("n_arms", "dim", "min_batch"), [(500, 3, 5), (500, 3, None), (2, 90, 200)]
)
def test_reckoned_bytes_count_a_list_of_the_arms_and_a_repeated_prior(n_arms, dim, min_batch):
    env = make("LinearBandit", n_arms=n_arms, dim=dim)
    packed = packing(team := Federation(env, n_agents=2, ridge=1, min_batch=min_batch, seed=0))
    fedgym.run(team, env, episodes=390, seed=0)
    assert team.traffic.bytes == pytest.approx(sum(packed), rel=0.1)


def test_the_digits_take_under_30_megabytes():
    env = make("DigitsBandit")
    result = fedgym.run(
        AsyncNLinUCB(env, n_agents=8, functions="kernel", seed=0), env, episodes=1797, seed=0
    )
    assert (result.bytes[-1] < 30e6, result.regret[-1] < 290) == (True, True)
