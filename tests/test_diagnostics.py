import itertools

import numpy as np
import pytest
from helpers import make
from hypothesis import given
from hypothesis import strategies as st

import fedgym
from fedgym.agents import AsyncNLinUCB
from fedgym.diagnostics import Monitor, covering_number, eluder_dimension

tables = st.integers(0, 1000).map(lambda seed: np.random.default_rng(seed).integers(0, 6, (5, 4)))


@given(tables, st.sampled_from([0.5, 1.5, 2.5]))
def test_the_eluder_dimension_is_definition_3_3(table, epsilon):
    gaps = [(f - g) ** 2 for f, g in itertools.combinations(table, 2)]

    def eludes(order, level):
        return all(
            any(gap[list(order[:i])].sum() <= level < gap[z] for gap in gaps)
            for i, z in enumerate(order)
        )

    levels = np.arange(epsilon**2, 26)  # the squared gaps are whole numbers
    orders = (order for n in range(5) for order in itertools.permutations(range(4), n))
    longest = max(len(order) for order in orders if any(eludes(order, x) for x in levels))
    assert eluder_dimension(table, epsilon) == (longest, "exact")


@given(tables, st.integers(0, 4))
def test_the_covering_number_is_definition_3_4(table, epsilon):
    near = np.abs(table[:, None] - table).max(axis=2) <= epsilon
    subsets = (list(s) for n in range(1, 6) for s in itertools.combinations(range(5), n))
    assert covering_number(table, epsilon) == (
        next(len(s) for s in subsets if near[s].any(0).all()),
        "exact",
    )


def test_large_classes_get_a_labelled_bound():
    assert eluder_dimension(np.vstack([np.eye(30), np.zeros(30)]), 0.5) == (30, "exact")
    assert eluder_dimension(np.random.default_rng(0).random((40, 60)), 0.1).kind == "lower bound"
    assert covering_number(np.arange(99)[:, None], 1) == (33, "upper bound")


def test_the_monitor_sums_pooled_widths_and_counts_cover():
    env = make("LinearBandit", dim=1, n_arms=4)  # every arm is ±1

    def watched(beta):
        team = AsyncNLinUCB(env, n_agents=3, beta=beta, ridge=1, seed=0)
        monitor = Monitor(team, truth=lambda obs: obs * env.unwrapped.theta)
        assert fedgym.run(monitor, env, episodes=200, seed=0).messages[-1] == team.traffic.messages
        return monitor

    wide = watched(beta=2)
    assert wide.width_sum == pytest.approx(np.cumsum(1 / np.arange(1, 201)))
    assert wide.coverage == 1
    assert watched(beta=0.001).coverage < 0.2
