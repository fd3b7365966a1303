"""What leaves a site under `privacy`."""

import math

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from deploying import proxy_to
from gymnasium.spaces import Discrete
from helpers import clinic_table, make
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import fedgym
from fedgym import Privacy
from fedgym.agents import Federation
from fedgym.agents.lsvi.privacy import SENSITIVITY
from fedgym.agents.lsvi.statistics import Transitions
from fedgym.service import wire

TABLE = clinic_table().assign(ward=["rare"] + ["a", "b"] * 59 + ["a"])
SCHEMA = fedgym.Schema.from_table(TABLE, "outcome", site="site", reward_limits=(0, 1))


def gate_of(**promise):
    return Federation(SCHEMA, seed=0, **promise).learners[0].unsent


def rows_of(x, actions, rewards):
    return Transitions.of(
        np.zeros(len(x), int), np.array(x, float), np.array(actions), np.array(rewards, float)
    )


def serve(deployment, promise):
    SCHEMA.save(deployment.file.with_name("schema.json"))
    deployment.file.write_text(f'agent = "Federation"\nschema = "schema.json"\n{promise}')
    return deployment.start()


def sent_for(table, deployment, name, **options):
    """Each message of a site that treats these rows, with the number that it had treated."""
    sent = []
    with proxy_to(deployment.url) as proxy:
        site = fedgym.connect(
            proxy.url, deployment.cli("token", "add", name), seed=0, timeout=60, **options
        )
        for number, row in enumerate(table.to_dict("records")):
            proxy.meddle = lambda _, body, number=number: sent.append((number, body))
            decision = site.decide(row)
            site.reward(decision.id, row.get("pay", 1) * (decision.label == row["outcome"]))
        with pytest.warns(UserWarning, match="stayed at the site"):
            assert site.close() + deployment.samples()[name] == len(table)
    return sent


@pytest.mark.slow
def test_a_changed_row_changes_neither_the_times_nor_the_sizes(deployment):
    serve(deployment, "[privacy]\nepsilon = 4")
    other = TABLE.assign(pay=1e6, dose=TABLE["dose"].mask(TABLE.index == 3, 1e9))
    first, second = (
        [
            (number, len(body) * bool(wire.decode(body).get("data")))
            for number, body in sent_for(table, deployment, name, privacy=Privacy(4))
        ]
        for table, name in ((TABLE, "a"), (other, "b"))
    )
    assert first == second
    assert [number + 1 for number, size in first if size] == [10, 30, 70]


ROW = st.tuples(
    st.lists(st.floats(-1e3, 1e3), min_size=SCHEMA.n_features, max_size=SCHEMA.n_features),
    st.integers(0, 1),
    st.floats(-5, 5),
)


@given(ROW, ROW)
def test_a_row_moves_the_sums_by_at_most_the_sensitivity(one, other):
    gate = gate_of(privacy=Privacy(1))
    first, second = (gate.exact(rows_of(*zip(row, strict=True))) for row in (one, other))
    assert np.linalg.norm(first - second) <= SENSITIVITY + 1e-9


DAYS = pd.DataFrame(
    {
        "day": [f"{1 + n % 12:02}/12/2026" for n in range(40)],
        "dose": [f"{n % 7}.5" for n in range(40)],
        "diet": ["mixed", "vegan"] * 20,
        "given": ["A", "A", "B", "B"] * 10,
        "paid": 1.0,
    }
)
DAYS_SCHEMA = fedgym.Schema.from_table(
    DAYS.drop(columns="paid").assign(day=pd.date_range("2026-01-01", periods=40, freq="9D")),
    "given",
    reward_limits=(0, 1),
)
CELL = st.sampled_from(["13/12/2026", "2026-12-01", "1,234", "1.234,5", "1e300", "", "VEGAN", "?"])


def before_noise(table):
    """The counts at which uploads leave, and their numbers. It begins row by row."""
    team, sent = Federation(DAYS_SCHEMA, privacy=Privacy(8), seed=0), []
    team.noise_source = lambda exact, deviation: sent.append(exact) or exact
    log, counts = fedgym.Log.from_table(table, action="given", reward="paid"), []
    for rows in (*(slice(n, n + 1) for n in range(11)), slice(11, None)):
        counts.append(team.fit(log[rows]).server.samples)
    return counts, np.concatenate(sent)


@pytest.mark.filterwarnings("ignore:.*too few to be sent")
@given(
    st.integers(0, 39),
    st.tuples(*[CELL | st.text(max_size=5)] * 3, st.sampled_from("AB"), st.floats(-9, 9)),
)
def test_logs_that_differ_in_one_row_send_nearly_the_same_at_the_same_counts(place, row):
    other = DAYS.copy()
    other.iloc[place] = row
    (counts, sums), (other_counts, other_sums) = before_noise(DAYS), before_noise(other)
    assert counts == other_counts == [0] * 9 + [10, 10, 40]
    assert np.linalg.norm(sums - other_sums) <= SENSITIVITY + 1e-9


@pytest.mark.parametrize(("epsilon", "sigma"), [(1, 3.7306), (5, 0.89187)])
def test_the_noise_is_that_of_googles_dp_accounting(epsilon, sigma):
    assert Privacy(epsilon).noise_multiplier == pytest.approx(sigma, rel=1e-4)


@pytest.mark.parametrize(("share", "caught"), [(1, False), (0.1, True)])
def test_an_audit_finds_no_more_than_epsilon_unless_the_noise_is_cut(share, caught):
    gate, trials = gate_of(privacy=Privacy(1)), 1000
    gate.deviation, gate.first = share * gate.deviation, 1
    x = np.full((1, SCHEMA.n_features), SCHEMA.task.input_norm / SCHEMA.n_features**0.5)
    neighbours = [rows_of(x, [0], [reward]) for reward in (0, 1)]
    alarms = [
        sum(gate.release(rows)[0].moments[0].sum() > 0 for _ in range(trials))
        for rows in neighbours
    ]
    false, true = (stats.binomtest(int(n), trials).proportion_ci() for n in alarms)
    assert (math.log(true.low / false.high) > 1) == caught


@pytest.mark.parametrize(
    ("env", "options", "cause"),
    [
        (make("LinearMDP"), {}, "for bandits"),
        (make("LinearBandit"), {"functions": "logistic"}, "least-squares"),
        (fedgym.Schema.from_table(TABLE, "outcome"), {}, "reward_limits"),
        (
            make(
                "ContextualBandit",
                mean_reward=lambda x: x[..., 0],
                sample_arms=lambda g, n: g.random((n, 2, 2)),
            ),
            {},
            "units",
        ),
        (make("LinearBandit"), {"personal": True}, "personal"),
        (make("LinearBandit"), {"trigger": bool}, "trigger"),
    ],
)
def test_what_cannot_be_private_is_refused(env, options, cause):
    with pytest.raises(ValueError, match=cause):
        Federation(env, privacy=Privacy(1), **options)


def test_a_second_pass_is_refused():
    env = make("DatasetBandit", data=pd.concat([TABLE] * 2), label="outcome", site="site")
    team = Federation(env, n_agents=3, privacy=Privacy(4), seed=0)
    with pytest.raises(ValueError, match="second pass"):
        fedgym.run(team, env, episodes=241)
    fedgym.run(team, env, episodes=240)
    with pytest.raises(ValueError, match="only once"):
        fedgym.run(team, env, episodes=1)


@pytest.mark.parametrize("promise", [{"min_batch": 10}, {"privacy": Privacy(4)}])
def test_it_learns_alike_under_both_drivers_and_after_loading(promise, tmp_path):
    env = make("LogisticBandit")
    team = Federation(env, n_agents=10, seed=0, **promise)
    fedgym.run(team, env, episodes=3000, seed=0)
    team.save(tmp_path / "team")
    quick = fedgym.run(team, env, episodes=500, seed=1)
    stepped = fedgym.run(fedgym.load(tmp_path / "team"), gym.Wrapper(env), episodes=500, seed=1)
    np.testing.assert_array_equal(quick.returns, stepped.returns)
    assert quick.regret[-1] < 40  # random play has 190


def test_a_log_that_has_grown_is_refused_and_a_new_part_is_not():
    rng, task = np.random.default_rng(0), fedgym.Task(Discrete(2), Discrete(2), 1, (0, 1))
    log = fedgym.Log(*rng.integers(2, size=(3, 600)))
    team = Federation(task, privacy=Privacy(4)).fit(log[:200]).fit(log[200:400])
    with pytest.raises(ValueError, match="only once"):
        team.fit(log[300:])
