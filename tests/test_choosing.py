"""The short cuts by which a client finds its best action, against the plain argmax."""

import literal
import numpy as np
import pandas as pd
import pytest
from helpers import make
from hypothesis import given
from hypothesis import strategies as st

import fedgym
from fedgym.agents import AsyncNLinUCB
from fedgym.agents.exploration import Scores
from fedgym.agents.exploration.ties import best_action, best_actions
from fedgym.agents.functions.least_squares import Ellipsoid

SCORES = st.sampled_from([-2.0, -2.0 - 1e-12, 0.0, 1.0, 1.0 + 1e-12, 1.001])


@given(st.lists(st.tuples(SCORES, st.booleans()), min_size=1, max_size=6), st.integers(0, 99))
def test_one_row_and_many_break_ties_alike(actions, seed):
    scores, legal = map(np.array, zip(*actions, strict=True))
    legal[seed % len(legal)] = True
    uniform = np.random.default_rng(seed).random()
    for mask in (legal, None):
        allowed = np.arange(len(scores)) if mask is None else np.flatnonzero(mask)
        expected = allowed[literal.argmax(scores[allowed], np.random.default_rng(seed))]
        assert best_action(scores[None], mask, uniform) == expected
        masks = None if mask is None else np.array([mask, mask])
        both = best_actions(np.array([scores, scores]), masks, np.full(2, uniform))
        assert both.tolist() == [expected] * 2


def test_a_tie_in_one_row_does_not_hide_a_nan_in_another():
    with pytest.raises(ValueError, match="finite"):
        best_actions(np.array([[1.0, 1.0], [np.nan, 0.0]]), None, np.zeros(2))


@pytest.mark.parametrize("rounds", [3, 3000])
@pytest.mark.parametrize("beta", [0, 0.25, 5])
def test_skipping_hopeless_widths_changes_no_choice(rounds, beta):
    env, rng = make("LinearBandit", dim=4, n_arms=12), np.random.default_rng(0)
    team = AsyncNLinUCB(env, beta=beta, seed=0)
    fedgym.run(team, env, episodes=rounds, seed=0)
    arms = rng.normal(size=(500, 12, 4)) * rng.lognormal(size=(500, 12, 1))  # of any length
    states, legal = arms.reshape(500, -1), rng.random((500, 12)) < 0.7
    values, widths = team.estimate(states, agent=0)
    best = np.where(legal, values + beta * widths, -np.inf).argmax(axis=1)

    scores = Scores(team.space, team.clients[0].policy, 0, states)
    actions = team.exploration.choose(scores, legal, np.zeros((500, 1)))
    assert actions.tolist() == best.tolist()
    assert scores.widths_of(actions) == pytest.approx(widths[np.arange(500), best])
    if rounds > 3 and beta < 1:
        assert np.mean(team.exploration.contenders_widths(scores, legal) == 0) > 0.5


@given(st.sampled_from([3, 120]), st.integers(-12, 45), st.integers(0, 6), st.integers(0, 99))
def test_a_ceiling_is_never_below_the_width(dim, size, spread, seed):
    rng = np.random.default_rng(seed)
    units = 10.0**size * np.logspace(0, spread, dim)
    seen = (rng.normal(size=(200, dim)) + 10) * units  # nearly collinear, so that sums cancel
    ellipsoid = Ellipsoid.of(seen.T @ seen, units**2)
    rows = np.vstack([seen[:20], rng.normal(size=(20, dim)) * units])
    assert (ellipsoid.ceiling(rows) >= ellipsoid(rows) * (1 - 1e-12)).all()


def test_skipping_the_widths_of_hopeless_labels_changes_no_choice():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 5))
    table = pd.DataFrame(x).add_prefix("x").assign(y=x[:, :3].argmax(axis=1))
    env = make("DatasetBandit", data=table, label="y")
    team = AsyncNLinUCB(env, functions="kernel", alpha=30, seed=0)
    fedgym.run(team, env, episodes=1000, seed=0)
    states, legal = env.unwrapped.contexts.astype(float), rng.random((3000, 3)) < 0.8
    legal[:, 0] = True
    policy = team.clients[0].policy
    plain, scores = (Scores(team.space, policy, 0, states) for _ in range(2))
    best = np.where(legal, plain.values + policy.beta * plain.widths, -np.inf).argmax(axis=1)

    actions = team.exploration.choose(scores, legal, np.zeros((3000, 1)))
    assert actions.tolist() == best.tolist()
    assert scores.widths_of(actions) == pytest.approx(plain.widths[np.arange(3000), best])
    assert np.mean(team.exploration.contenders_widths(scores, legal) == 0) > 0.5
