"""Updated fits and small messages hold what a fresh fit and a whole model do."""

import gymnasium as gym
import msgspec
import numpy as np
import pytest
from gymnasium import spaces
from helpers import arms_task, make
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import fedgym
from fedgym.agents import AsyncNLinUCB, AsyncNLSVIUCB, Federation
from fedgym.agents.functions import Kernel
from fedgym.core.records import Packed
from fedgym.federation.seams import Upload
from fedgym.federation.traffic import size_of
from fedgym.service import wire

SHAPES = arrays.array_shapes(min_dims=0, min_side=0)
EDGES = st.sampled_from([[2**53 + 1, 1], [2**24 + 1], [-1, 1], [256, 1], [2**40]]).map(np.array)


@given(arrays.arrays(st.sampled_from([bool, np.int64, float]), SHAPES) | EDGES)
@pytest.mark.filterwarnings("ignore:overflow")
def test_a_narrower_type_loses_nothing(array):
    received = wire.decode(wire.encode(Packed.exactly(array)))
    np.testing.assert_array_equal(received, array, strict=True)


@pytest.mark.parametrize("d", [33, 100])
def test_an_updated_fit_is_the_ridge_fit_at_every_size(d):
    rng = np.random.default_rng(0)
    x, rewards = rng.normal(size=(330, d)) / 10, rng.normal(size=330)
    agent = AsyncNLinUCB(arms_task(1, d), alpha=0, beta=1, ridge=0.5)
    for n in range(1, 331):
        agent.observe(x[n - 1], 0, rewards[n - 1], None, True, False)
        if n % 30 == 0:
            solved = np.linalg.solve(x[:n].T @ x[:n] + 0.5 * np.eye(d), x[-1])
            expected = [[solved @ x[:n].T @ rewards[:n]], [np.sqrt(solved @ x[-1])]]
            np.testing.assert_allclose(agent.estimate(x[-1]), expected, rtol=1e-9)


class AsBytes:
    """A link that really encodes what passes, and notes each message's size both ways."""

    def __init__(self, link, sizes):
        self.link, self.sizes = link, sizes

    def exchange(self, upload):
        data = self.passed(upload.data)
        return self.passed(self.link.exchange(Upload(upload.id, data, upload.holds)))

    def passed(self, message):
        content = wire.encode(message)
        arrays = msgspec.msgpack.decode(content[8:])[1]
        self.sizes.append((size_of(message), sum(len(each[-1]) for each in arrays)))
        return wire.decode(content)


def check_over_bytes(team, play, observations):
    """Each download is the server's model, and each message has the size that was counted."""
    sizes = []
    for client in team.clients:
        client.link.link = AsBytes(client.link.link, sizes)
    play()
    for index in range(len(team)):
        team.exchange(index)
        if not team.personal:
            if team.method.batch:  # as if it had no rows of its own
                team.learners[index].own.start_with(None, [])
            own, servers = (np.array(team.estimate(observations, m)) for m in (index, None))
            assert own == pytest.approx(servers, rel=2e-3, abs=2e-3 * np.abs(servers).max())
    counted, sent = np.sum(sizes, axis=0)
    assert len(sizes) > 4
    assert sent <= team.traffic.bytes == counted
    return sent / counted


ROWS = {
    "doubles": lambda rng, d: rng.random(d),
    "singles": lambda rng, d: rng.random(d, np.float32).astype(float),
    "whole": lambda rng, d: rng.integers(1000, size=d),
    "binary": lambda rng, d: rng.integers(2, size=d),
    "one-hot": lambda rng, d: np.eye(d)[rng.integers(d)],
    "constant ends": lambda rng, d: np.r_[0, rng.random(d - 2), 0],
    "collinear": lambda rng, d: 1e4 * rng.random() + rng.random(d),
}


@pytest.mark.parametrize("rows", ROWS)
@pytest.mark.parametrize("d", [20, 40])
@pytest.mark.parametrize("every", [1, 100])
def test_any_rows_reach_the_others(rows, d, every):
    task = fedgym.Task(spaces.Box(0, 2e6, (d,), np.float64), spaces.Discrete(2), horizon=1)
    team = Federation(task, n_agents=2, ridge=1, trigger=lambda c: c.samples == every, seed=0)
    rng = np.random.default_rng(0)
    seen = np.array([ROWS[rows](rng, d) for _ in range(200)], float)

    def play():
        for t, x in enumerate(seen):
            team[t % 2].observe(x, team[t % 2].act(x), rng.integers(2), None, True, False)

    assert check_over_bytes(team, play, seen[:20]) > (0 if rows == "one-hot" else 0.99)  # zeros


@pytest.mark.filterwarnings("ignore:.*may not be learning")
@pytest.mark.parametrize(
    ("name", "episodes", "settings"),
    [
        ("fedgym/DigitsBandit-v0", 400, {"alpha": 50, "ridge": 20}),
        ("fedgym/LinearBandit-v0", 300, {"share": "sums"}),
        ("fedgym/DigitsBandit-v0", 20, {"personal": True}),
        ("fedgym/LinearBandit-v0", 1000, {"privacy": fedgym.Privacy(4)}),
        ("fedgym/LogisticBandit-v0", 100, {"functions": "logistic"}),
        ("fedgym/DigitsBandit-v0", 100, {"functions": "kernel"}),
        ("fedgym/CombinationLock-v0", 30, {"functions": Kernel(40)}),
        ("FrozenLake-v1", 4, {}),
        ("FrozenLake-v1", 4, {"functions": "tabular"}),
        ("Blackjack-v1", 20, {"discount": 0.9}),
    ],
)
def test_any_model_reaches_the_agents(name, episodes, settings):
    team = Federation(env := gym.make(name), n_agents=2, seed=0, **settings)

    def play():
        fedgym.run(team, env, episodes=episodes, seed=0)

    assert check_over_bytes(team, play, env.reset(seed=0)[0]) > 0.8


def test_the_digits_take_under_30_megabytes():
    env = make("DigitsBandit")
    team = AsyncNLinUCB(env, n_agents=8, functions="kernel", seed=0)
    result = fedgym.run(team, env, episodes=1797, seed=0)
    assert result.bytes[-1] < 30e6
    assert result.regret[-1] <= 280


def test_an_mdps_widths_travel_as_low_rank_updates():
    env = make("CombinationLock")
    team = AsyncNLSVIUCB(env, n_agents=4, functions="kernel", seed=0)
    fedgym.run(team, env, episodes=20, seed=0)
    whole_models = team.traffic.exchanges * size_of(team.server.latest)
    assert team.traffic.bytes_down < whole_models / 20
