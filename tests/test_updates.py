"""Updated fits and compact messages hold what a fresh fit and a whole model do."""

import numpy as np
import pytest
from helpers import arms_task, make, play
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import fedgym
from fedgym.agents import AsyncNLinUCB
from fedgym.agents.fitted import updates
from fedgym.agents.functions.shrunk import Shrunk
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


def test_an_updated_fit_is_the_ridge_fit_at_every_size():
    rng, d = np.random.default_rng(0), 100
    x, rewards = rng.normal(size=(330, d)) / 10, rng.normal(size=330)
    agent, updated = AsyncNLinUCB(arms_task(1, d), alpha=0, beta=1, ridge=0.5), 0
    for n in range(1, 331):
        agent.observe(x[n - 1], 0, rewards[n - 1], None, True, False)
        updated += isinstance(agent.server.policy.stages[0].widths[0], Shrunk)
        if n % 30 == 0:
            solved = np.linalg.solve(x[:n].T @ x[:n] + 0.5 * np.eye(d), x[-1])
            expected = [[solved @ x[:n].T @ rewards[:n]], [np.sqrt(solved @ x[-1])]]
            np.testing.assert_allclose(agent.estimate(x[-1]), expected, rtol=1e-9)
    assert updated > 320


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


def test_the_digits_take_under_30_megabytes():
    env = make("DigitsBandit")
    result = fedgym.run(
        AsyncNLinUCB(env, n_agents=8, functions="kernel", seed=0), env, episodes=1797, seed=0
    )
    assert (result.bytes[-1] < 30e6, result.regret[-1] < 290) == (True, True)
