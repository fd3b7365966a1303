"""Learning from logs, and judging a policy by one."""

import collections
import warnings

import gymnasium as gym
import minari
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from helpers import clinic_table, make
from hypothesis import given
from hypothesis import strategies as st
from minari.data_collector import EpisodeBuffer
from sklearn.datasets import load_wine

import fedgym
from fedgym import Log
from fedgym.agents import (
    AsyncLinUCB,
    AsyncThompson,
    CoopLSVI,
    DisLinUCB,
    Federation,
    FedLCBQ,
    Independent,
    RandomAgent,
)
from fedgym.data.logs.sites import names_after, owners
from fedgym.experiments.claims.logs import ACTIONS, HORIZON, STATES, PartlyExpertLogs

WINES = make("DatasetBandit", data=load_wine(as_frame=True).frame, label="target")


def row_of(batch, row):
    return {k: v[row] for k, v in batch.items()} if isinstance(batch, dict) else batch[row]


@pytest.mark.parametrize(
    ("env", "options"),
    [
        (make("LinearBandit", min_arms=2), {}),
        (make("LinearMDP"), {}),
        (gym.make("Taxi-v4", max_episode_steps=6), {"functions": "tabular"}),
    ],
)
def test_fit_is_a_loop_over_observe_with_one_exchange_a_site(env, options):
    log = fedgym.record(RandomAgent(env, n_agents=2), env, 40, seed=0)
    fitted, looped = (
        Federation(env, n_agents=2, alpha=np.inf, seed=0, **options) for _ in range(2)
    )
    assert fitted.fit(log).traffic.exchanges == 2
    for i in range(len(log)):
        obs, following = row_of(log.observations, i), row_of(log.next_observations, i)
        mask = None if log.next_masks is None else log.next_masks[i]
        ends = log.terminated[i], log.truncated[i]
        looped[log.sites[i]].observe(obs, log.actions[i], log.rewards[i], following, *ends, mask)
    looped.exchange(0), looped.exchange(1)
    np.testing.assert_allclose(
        *(team.estimate(log.observations) for team in (fitted, looped)), atol=1e-9
    )


def test_a_recording_has_the_chances_of_an_agent_that_does_not_change():
    agent = AsyncThompson(WINES, seed=0)
    fedgym.run(agent, WINES, episodes=15, seed=0)
    log, held = fedgym.record(agent, WINES, 30, seed=0), agent.steps_taken
    assert log.probabilities == pytest.approx(
        agent.probabilities(log.observations)[range(30), log.actions]
    )
    assert held == 15


def test_a_table_is_read_by_the_teams_schema_and_a_site_logs_and_fits(deployment, tmp_path):
    table, rng = clinic_table(600), np.random.default_rng(0)
    schema = fedgym.Schema.from_table(table, "outcome", site="site")
    given = rng.choice(["BETTER", "NA"], 600)
    logged = table.assign(given=given, paid=1.0 * (given == table["outcome"].str.upper()), p=0.5)
    logged.to_csv(path := tmp_path / "log.csv", sep=";", decimal=",")
    log = Log.from_table(path, "given", "paid", "p", "site")
    team = Federation(schema, n_agents=3).fit(log)
    right = np.take(schema.labels, team.predict(table)[0]) == table["outcome"]
    assert right.mean() >= table["outcome"].value_counts(normalize=True).max()
    assert team.traffic.exchanges == 3

    schema.save(tmp_path / "schema.json")
    deployment.file.write_text('agent = "AsyncSquareCB"\nschema = "schema.json"')
    with deployment.start().connect("north") as site:
        np.testing.assert_array_equal(site.fit(log).predict(table)[0], team.predict(table)[0])
        decision = site.decide(table.iloc[0])
        site.reward(decision.id, 0.25)
        kept = site.log()
    assert (kept.rewards[0], kept.probabilities[0]) == (0.25, decision.probability)
    np.testing.assert_array_equal(kept.observations, schema.encode(table[:1]))


def test_a_recorded_log_is_read_by_the_agents_own_schema(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.normal(50, 9, 300), "c": rng.choice(list("xyz"), 300)})
    table["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(99, size=300), "D")
    table["y"] = np.where(table["a"] > 50, "high", "low")
    env = make("DatasetBandit", data=table, label="y")
    log = fedgym.record(RandomAgent(env), env, 300, seed=0)

    other = table.assign(
        a=2 * table["a"], c=table["c"].replace("x", "w"), y=["all", "high", "low"] * 100
    )
    schema = fedgym.Schema.from_table(other[["day", "y", "c", "a"]], "y")
    log.to_frame().to_csv(file := tmp_path / "log.csv", index=False)
    kept = Log.from_table(file)
    teams = [Federation(schema, seed=0).fit(each) for each in (log[:200], kept[:200])]
    assert teams[0].estimate(table)[0] == pytest.approx(teams[1].estimate(table)[0], abs=1e-4)
    accuracy = np.mean(np.take(schema.labels, teams[0].predict(table)[0]) == table["y"])
    estimate = fedgym.evaluate(teams[0], log[200:])
    assert accuracy > 0.85
    assert estimate.low < accuracy < estimate.high

    with pytest.raises(ValueError, match="'low' in actions"):
        Federation(fedgym.Schema.from_table(table.replace("low", "less"), "y")).fit(log)


def test_sites_that_are_named_by_numbers_keep_their_own_models():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": rng.integers(20, 80, 600), "site": np.arange(600) % 3 + 1})
    table["y"] = (table["age"] > 50) == (table["site"] == 1)
    env = make("DatasetBandit", data=table, label="y", site="site")
    log = fedgym.record(RandomAgent(env, n_agents=3, seed=0), env, 600, seed=0)
    assert set(log.to_frame()["age"]) == set(table["age"])
    team = Federation(env, n_agents=3, personal=True).fit(log)
    new = fedgym.record(RandomAgent(env, n_agents=3, seed=1), env, 600, seed=1)
    for site in (1, 2):
        assert fedgym.evaluate(team, new[new.sites == site]).value > 0.85

    team = Federation(env.unwrapped.schema, n_agents=3).fit(log[log.sites == 1])
    with pytest.raises(ValueError, match="count from 0"):
        team.fit(log[log.sites > 1])


def test_what_a_log_cannot_tell_is_refused_or_warned_of():
    table = pd.DataFrame({"x": np.arange(90) % 3, "y": list("abc") * 30})
    whole, part = (
        make("DatasetBandit", data=rows, label="y") for rows in (table, table[table.x < 2])
    )
    team = Federation(whole, functions="kernel", seed=0).fit(
        fedgym.record(RandomAgent(whole), whole, 90)
    )
    log = fedgym.record(RandomAgent(part), part, 60, seed=0)
    with pytest.raises(ValueError, match="plays 'c'"):
        fedgym.evaluate(
            team,
            Log(
                log.observations + 2, log.actions, log.rewards, log.probabilities, schema=log.schema
            ),
        )
    with pytest.raises(ValueError, match="'x' is a number in the log"):
        Federation(fedgym.Schema.from_table(table, "y", categorical=["x"])).fit(log)

    lake = gym.make("FrozenLake-v1", is_slippery=False)
    path = {0: 1, 4: 1, 8: 2, 9: 1, 13: 2, 14: 2}
    with pytest.warns(UserWarning, match="no value where episodes start"):
        FedLCBQ(lake).fit(fedgym.record(path.get, lake, 200))


@pytest.mark.filterwarnings("ignore::UserWarning")  # Minari asks for an author and the like
@pytest.mark.parametrize("name", ["CartPole-v1", "Blackjack-v1"])
def test_a_minari_dataset_gives_the_steps_that_were_played(name, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env, played, episodes = gym.make(name, max_episode_steps=10), [], []
    for seed in range(6):
        seen, steps = [env.reset(seed=seed)[0]], []
        while not (steps and any(steps[-1][2:])):
            obs, *outcome, _ = env.step(action := seed % 2)
            played.append((seen[-1], action, *outcome, obs))
            seen.append(obs), steps.append((action, *outcome))
        parts = tuple(np.array(seen).T) if isinstance(obs, tuple) else np.array(seen)
        episodes.append(
            EpisodeBuffer(None, seed, None, parts, *map(list, zip(*steps, strict=True)))
        )
    minari.create_dataset_from_buffers("played-v0", episodes, env)

    x, actions, rewards, terminated, truncated, next_x = map(np.array, zip(*played, strict=True))
    expected = Log(x, actions, rewards, None, next_x, terminated, truncated)
    teams = [
        Federation(env, functions="kernel", discount=0.5, seed=0).fit(log)
        for log in (Log.from_minari("played-v0"), expected)
    ]
    np.testing.assert_equal(*(team.server.data.rows.columns() for team in teams))
    assert teams[0].steps_taken == len(played)


@pytest.mark.parametrize(
    ("name", "bad"),
    [("observations", [np.nan, 0]), ("observations", [1]), ("actions", 2), ("actions", 0.5),
     ("rewards", np.inf), ("rewards", "one"), ("probabilities", 0), ("sites", None),
     ("probabilities", "50%"), ("rewards", "$5"), ("rewards", "3 kg")],
)  # fmt: skip
def test_a_bad_log_names_its_row_and_changes_nothing(name, bad):
    parts = {"observations": [0, 1], "actions": 0, "rewards": 1, "probabilities": 0.5, "sites": 0}
    parts = {key: [value] * 9 for key, value in parts.items()}
    parts[name][6] = bad
    team = Federation(fedgym.Task(spaces.Box(0, 1, (2,)), spaces.Discrete(2), 1))
    with pytest.raises(ValueError, match="row 6 "):
        team.fit(Log(**parts))
    assert team.steps_taken == 0


@pytest.mark.parametrize("good", [{"a": 1, "b": 2}, ([0, 1], 2), [0, 1]])
@pytest.mark.parametrize("bad", [{"a": 1}, ([0, 1], 2, 3), [1], None])
def test_an_observation_of_another_form_is_named_by_its_row(good, bad):
    with pytest.raises(ValueError, match=r"row 2 .* like row 0"):
        Log([good, good, bad], [0] * 3, [1] * 3)


def test_a_network_learns_the_best_values_from_a_log_and_keeps_them(tmp_path):
    """Stop for ½, or go on to a choice of +1 and −1, which the log made by a coin."""
    start, fork = [0.0], [1.0]
    go_on, stop = (start, 0, 0, fork, False), (start, 1, 0.5, start, True)
    win, lose = (fork, 0, 1, start, True), (fork, 1, -1, start, True)
    rows = [go_on, win, go_on, lose, stop] * 100
    obs, actions, rewards, ahead, ends = map(np.array, zip(*rows, strict=True))
    task = fedgym.Task(spaces.Box(0, 1, (1,)), spaces.Discrete(2))
    team = Federation(task, functions="neural", exploration="greedy", discount=0.9, seed=0)
    team.fit(Log(obs, actions, rewards, next_observations=ahead, terminated=ends))
    best = np.array([[0.9, 0.5], [1, -1]])
    assert team.estimate(np.array([start, fork]))[0] == pytest.approx(best, abs=0.02)

    team.save(tmp_path / "team")
    team = fedgym.load(tmp_path / "team")
    for _ in range(300):
        team.observe(np.array(start), 1, 0.5, np.array(start), True, False)
    team.exchange(0)
    assert team.estimate(np.array([start, fork]))[0] == pytest.approx(best, abs=0.1)


@pytest.mark.parametrize("personal", [False, True])
def test_every_site_holds_the_settled_values_of_the_whole_log(personal):
    """A chain with one reward, at its end: Q(s, on) = γ^(steps to go)."""
    n, discount = 300, 0.995
    states = np.tile(np.arange(n), 40)
    ends, sites = states == n - 1, np.arange(len(states)) // (20 * n)
    ahead = np.minimum(states + 1, n - 1)
    log = Log(states, 0 * states, ends, next_observations=ahead, terminated=ends, sites=sites)
    team = Federation(
        fedgym.Task(spaces.Discrete(n), spaces.Discrete(2)), n_agents=2, functions="tabular",
        exploration="greedy", discount=discount, ridge=1e-6, personal=personal,
    ).fit(log)  # fmt: skip
    for site in range(2):
        values, _ = team.estimate(np.arange(n), agent=site)
        assert values[:, 0] == pytest.approx(discount ** np.arange(n)[::-1], abs=0.01)
    assert team.traffic.exchanges == 2


def test_many_short_logs_do_not_stretch_the_period_of_fedlcbq():
    problem = PartlyExpertLogs(0)
    log, team = problem.log(1), FedLCBQ(problem.task, n_agents=1, penalty=0)
    first = team.period
    for start in range(0, 100 * HORIZON, HORIZON):
        with warnings.catch_warnings(action="ignore"):
            team.fit(log[start : start + HORIZON])
    assert team.period == first


def test_a_sync_of_fedlcbq_is_one_step_towards_the_periods_mean_target():
    problem = PartlyExpertLogs(0)
    log, team = problem.log(3), FedLCBQ(problem.task, n_agents=3, penalty=0.3)
    episode = np.arange(len(log)) // HORIZON % 1000
    q, visits, done = np.zeros((HORIZON, STATES, ACTIONS)), collections.Counter(), 0
    for _ in range(5):
        period, values, targets = team.period, team.values.copy(), collections.defaultdict(list)
        rows = np.flatnonzero((done <= episode) & (episode < done + period - log.sites))
        for i in rows:
            h = i % HORIZON
            targets[h, log.observations[i], log.actions[i]].append(
                log.rewards[i] + values[h + 1, log.next_observations[i]]
            )
        for cell, own in targets.items():
            w = (HORIZON + 1) * len(own) / (visits[cell] + (HORIZON + 1) * len(own))
            visits[cell] += len(own)
            q[cell] += w * (np.mean(own) - 0.3 / np.sqrt(visits[cell]) - q[cell])
        assert team.fit(log[rows]).q_values == pytest.approx(q)
        done += period
    assert done == 5 + 7 + 9 + 12 + 16


TWO_ARMS = fedgym.Task(spaces.Discrete(1), spaces.Discrete(2), 1)


def log_where(best, n, site=None):
    actions, sites = np.arange(n) % 2, None if site is None else [site] * n
    return Log(0 * actions, actions, actions == best, [0.5] * n, sites=sites)


def test_a_site_keeps_its_agent_from_log_to_log(tmp_path):
    team = Federation(TWO_ARMS, n_agents=2, personal=True)
    logs = [log_where(0, 80, "west"), log_where(1, 80, "north")]
    team.fit(logs[0]).save(tmp_path / "team")
    team = fedgym.load(tmp_path / "team").fit(logs[1])
    assert team.site_names == ["west", "north"]
    logs = [log_where(0, 80, "west"), log_where(1, 80, "north")]
    assert [fedgym.evaluate(team, log, "ips").value for log in logs] == [1, 1]


@pytest.mark.parametrize("n", range(20_000, 21_001, 250))
def test_a_small_site_that_differs_is_noticed_though_it_comes_last(n):
    team = Federation(TWO_ARMS, n_agents=2, personal=True)
    team.fit(log_where(0, n, "large")).fit(log_where(1, 200, "small"))
    assert team[1].predict(0)[0] == 1


@pytest.mark.parametrize(("cls", "options"), [(Federation, {"personal": True}), (Independent, {})])
def test_a_name_is_not_guessed_for_an_agent_that_holds_data(cls, options):
    team = cls(TWO_ARMS, n_agents=2, **options).fit(log_where(0, 80))
    with pytest.raises(ValueError, match="agent 0, which holds the data of a site with no name"):
        team.fit(log_where(1, 80, "north"))
    both = Log([0] * 80, [0, 1] * 40, [1, 0] * 40, [0.5] * 80, sites=["a"] * 40 + ["b"] * 40)
    with pytest.raises(ValueError, match="no model known to be that of the site"):
        fedgym.evaluate(team, both)
    team.fit(log_where(1, 80, site=1))
    assert [member.predict(0)[0] for member in team] == [0, 1]


def two_logs(first, second):
    """One log of two sites, whose best arms are 0 and 1."""
    frames = [log_where(best, 80, site).to_frame() for best, site in enumerate([first, second])]
    return pd.concat(frames)


@pytest.mark.parametrize("sites", [("01", "HQ"), ("1", "HQ"), ("west", "north"), (101, 102)])
def test_a_site_is_known_again_alone_or_among_others_in_any_spelling(sites, tmp_path):
    team = Federation(TWO_ARMS, n_agents=3, personal=True)
    team.fit(Log.from_table(two_logs(*sites)))
    names = list(team.site_names)
    for best, site in enumerate(sites):
        log_where(best, 80, site).to_frame().to_csv(tmp_path / "log.csv", index=False)
        alone = Log.from_table(tmp_path / "log.csv")
        assert fedgym.evaluate(team.fit(alone[:40]), alone[40:], "ips").value == 1
    assert team.site_names == names
    assert team.fit(log_where(0, 80, "0")).site_names[:2] == names


def test_a_new_site_does_not_move_a_known_one():
    team = Federation(TWO_ARMS, n_agents=2, personal=True).fit(log_where(0, 80, "west"))
    team.fit(Log.from_table(two_logs("west", "north")))
    assert team.site_names == ["west", "north"]
    assert [member.predict(0)[0] for member in team] == [0, 1]
    with pytest.raises(ValueError, match="say whose rows"):
        team.fit(log_where(1, 80))


def test_a_recording_names_the_sites_as_its_team_does():
    env = make("LinearBandit")
    old = fedgym.record(RandomAgent(env, n_agents=2), env, 40, seed=0)
    named = Log(old.observations, old.actions, old.rewards, sites=old.sites + 101)
    team = Federation(env, n_agents=2, personal=True).fit(named)
    assert fedgym.record(team, env, 4, seed=0).sites.tolist() == [101, 102] * 2
    assert fedgym.record(team[1], env, 2, seed=0).sites.tolist() == [102] * 2


def test_a_column_in_doubt_is_refused_and_a_bad_cell_is_named_by_its_own_row():
    def rewards_of(cells):
        return Log([0] * 3, [0] * 3, cells).rewards.tolist()

    assert rewards_of(["0,5", "1,25", "2"]) == [0.5, 1.25, 2]
    with pytest.raises(ValueError, match="row 2 "):
        rewards_of(["0,5", "1,25", "n.a."])
    with pytest.raises(ValueError, match=r"1,500"):
        rewards_of(["500", "1,500", "2,250"])


def test_nested_tuples_are_recorded_and_fitted():
    lake = gym.make("FrozenLake-v1", max_episode_steps=5)
    cell = spaces.Tuple([spaces.Discrete(4), spaces.Discrete(4)])
    env = gym.wrappers.TransformObservation(
        lake, lambda s: (divmod(int(s), 4), int(s) % 2), spaces.Tuple([cell, spaces.Discrete(2)])
    )
    log = fedgym.record(RandomAgent(env), env, 10, seed=0)
    assert Federation(env, functions="tabular").fit(log).steps_taken == len(log)


def clinics(sites, n=400):
    """A table in which the label is the site's own, and a log of random play on it."""
    rng = np.random.default_rng(0)
    site, action = rng.choice(sites, n), rng.choice(["hi", "lo"], n)
    best = np.where(site == "south", "hi", "lo")
    table = pd.DataFrame({"weight": rng.normal(70, 10, n), "best": best, "site": site})
    logged = table.assign(action=action, reward=1.0 * (action == best), probability=0.5)
    return table, logged.drop(columns="best")


SCHEMA = fedgym.Schema.from_table(
    clinics(["south", "north"])[0], "best", site="site", reward_limits=(0, 1)
)


def table_env(*sites):
    return make("DatasetBandit", data=clinics(sites)[0], label="best", site="site")


def test_a_tables_sites_are_played_by_their_own_models():
    env = table_env("north", "south")
    team = Federation(SCHEMA, n_agents=2, personal=True, seed=0)
    team.fit(Log.from_table(clinics(["south"])[1]))
    result = fedgym.run(team, env, episodes=300, seed=0, eval_every=300)
    assert team.site_names == ["south", "north"]
    assert result.evaluations["return"].iloc[-1] == 1
    assert result.returns[150:].mean() > 0.95
    log = fedgym.record(team, env, 100, seed=0)
    assert log.rewards.mean() > 0.95
    assert ((log.sites == "south") == (log.actions == SCHEMA.labels.index("hi"))).mean() > 0.95
    with pytest.raises(ValueError, match="no model for the site 'east'"):
        fedgym.record(team, table_env("east", "south"), 4, seed=0)


def test_one_teams_recording_judges_another_whose_sites_are_in_another_order():
    south, both = (Log.from_table(clinics(each)[1]) for each in (["south"], ["south", "north"]))
    old, new = (
        Federation(SCHEMA, n_agents=2, personal=True, exploration="inverse_gap", seed=0)
        for _ in range(2)
    )
    old.fit(south).fit(both), new.fit(both)
    envs = [
        make("DatasetBandit", data=clinics([name])[0], schema=SCHEMA) for name in old.site_names
    ]
    log = fedgym.record(old, envs, 600, seed=0)
    assert old.site_names == new.site_names[::-1]
    assert fedgym.evaluate(new, log).value == pytest.approx(1, abs=0.05)


def test_sites_that_read_as_one_number_are_refused_and_long_ids_are_kept_apart():
    team = Federation(TWO_ARMS, n_agents=2, personal=True)
    with pytest.raises(ValueError, match="same number"):
        team.fit(Log.from_table(two_logs("1.1", "1.10")))
    ids = ["1" * 22 + last for last in "12"]
    assert team.fit(Log.from_table(two_logs(*ids))).site_names == ids
    assert [member.predict(0)[0] for member in team] == [0, 1]


@given(
    st.lists(st.integers(0, 70), min_size=2, max_size=4, unique=True),
    st.sampled_from([int, float, str, "0{}".format, "-{}".format, " {}.0".format, "id {}".format]),
)
def test_each_id_gets_an_agent_of_its_own_however_long_it_is(powers, spelt):
    ids = np.array([spelt(9 * 2**power) for power in powers], object)
    names = names_after(ids, [], 5)
    agents = owners(ids, names, 5)
    assert sorted(agents) == list(range(len(ids)))
    assert [owners(ids[[row]], names, 5)[0] for row in range(len(ids))] == agents.tolist()


@pytest.mark.filterwarnings("ignore:.*too few to be sent")
@pytest.mark.parametrize("promise", [{}, {"privacy": fedgym.Privacy(4)}])
def test_a_file_that_has_grown_is_not_learnt_twice(promise, tmp_path):
    logged, path = clinics([f"site {m}" for m in range(16)], 1600)[1], tmp_path / "log.csv"
    logged[:600].to_csv(path, index=False)
    team = Federation(SCHEMA, n_agents=16, seed=0, **promise).fit(Log.from_table(path))
    logged.to_csv(path, index=False)
    with pytest.raises(ValueError, match="only once"):
        team.fit(grown := Log.from_table(path))
    assert team.fit(grown[600:]).steps_taken == 1600


def test_a_log_counts_once_however_it_comes_again(tmp_path):
    env = make("LinearBandit")
    log = fedgym.record(RandomAgent(env, seed=0), env, 500, seed=0)
    Federation(env).fit(log).save(tmp_path / "team")
    team = fedgym.load(tmp_path / "team")
    copied = Log(log.observations, log.actions, log.rewards, log.probabilities)
    for again in (log, log[499:], copied, copied[::-1], copied[100:200]):
        with pytest.raises(ValueError, match="only once"):
            team.fit(again)
        with pytest.raises(ValueError, match="would flatter it"):
            fedgym.evaluate(team, again)
    assert team.steps_taken == 500


def test_a_file_of_new_rows_may_have_an_old_name(tmp_path):
    logged, team = clinics(["north"], 400)[1], Federation(SCHEMA)
    for day in (logged[:200], logged[200:]):
        day.to_csv(tmp_path / "today.csv", index=False)
        team.fit(Log.from_table(tmp_path / "today.csv"))
    assert team.steps_taken == 400


@pytest.mark.parametrize("cls", [CoopLSVI, DisLinUCB, AsyncLinUCB])
def test_a_baseline_shares_a_log_whatever_its_trigger_says(cls):
    env = make("LinearBandit")
    log = fedgym.record(RandomAgent(env, n_agents=2), env, 40, seed=0)
    team, alone = cls(env, n_agents=2, ridge=1).fit(log), cls(env, ridge=1).fit(log)
    assert team.traffic.exchanges == 2
    for site in range(2):
        own = team.estimate(log.observations, agent=site)
        np.testing.assert_allclose(own, alone.estimate(log.observations), atol=1e-9)


def test_a_workbook_with_a_sheet_for_each_site_is_not_cut_short_with_no_word(tmp_path):
    logged = clinics(["north", "south"])[1]
    with pd.ExcelWriter(path := tmp_path / "log.xlsx") as book:
        for site, own in logged.groupby("site"):
            own.to_excel(book, sheet_name=site, index=False)
    with pytest.raises(ValueError, match="may each hold rows"):
        Log.from_table(path)
    assert len(Log.from_table(path, sheet="South")) == (logged["site"] == "south").sum()
    with pytest.raises(ValueError, match="row 0 "):
        Log.from_table(logged.assign(reward=pd.Timestamp("2020-01-01")))


def test_a_connected_site_refuses_other_sites_rows_where_each_has_a_model(deployment, tmp_path):
    SCHEMA.save(tmp_path / "schema.json")
    deployment.file.write_text('agent = "Federation"\nschema = "schema.json"\npersonal = true')
    with deployment.start().connect("north") as site:
        with pytest.raises(ValueError, match="several sites"):
            site.fit(Log.from_table(clinics(["north", "south"])[1]))
        site.fit(Log.from_table(clinics(["north"])[1]))


def test_a_private_site_does_not_report_its_own_decisions_again(deployment, tmp_path):
    SCHEMA.save(tmp_path / "schema.json")
    deployment.file.write_text(
        'agent = "Federation"\nschema = "schema.json"\n[privacy]\nepsilon = 4'
    )
    table, logged = clinics(["north"], 100)
    with deployment.start().connect("north", state=tmp_path / "north") as site:
        with pytest.warns(UserWarning, match="5 rows are too few"):
            site.fit(Log.from_table(logged[:5]))
        for _, row in table[5:].iterrows():
            site.reward(site.decide(row).id, 1)
        with pytest.raises(ValueError, match="only once"):
            site.fit(site.log())
