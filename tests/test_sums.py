"""Sums hide their rows, and a site acts on its own while they wait."""

import json
import sqlite3

import numpy as np
import pytest
from helpers import arms_task, clinic_table, exposed, make
from hypothesis import given
from hypothesis import strategies as st

import fedgym
from fedgym.agents import Federation, Independent
from fedgym.agents.lsvi.statistics import Sums, Transitions
from fedgym.cli import main
from fedgym.service import wire

pytestmark = pytest.mark.filterwarnings("ignore:.*(stayed at the site|too few to be sent)")

TABLE = clinic_table(900)
TABLE["ward"] = np.random.default_rng(0).choice(list("abcd"), 900, p=[0.5, 0.44, 0.04, 0.02])
SCHEMA = fedgym.Schema.from_table(TABLE, "outcome", site="site")


def treat(agent, rows):
    for row in rows.to_dict("records"):
        action = agent.act(row)
        agent.observe(row, action, SCHEMA.labels[action] == row["outcome"], row, True, False)


@pytest.mark.parametrize("functions", ["linear", "quadratic"])
@pytest.mark.parametrize("share", ["rows", "sums"])
def test_two_downloads_give_rows_away_only_if_rows_are_shared(functions, share):
    team = Federation(SCHEMA, n_agents=2, functions=functions, share=share, alpha=0, seed=0)
    features, spy, found = team.method.features, team.learners[1], 0
    rows = features.of_states(SCHEMA.encode(TABLE), spy.model.units)

    def grams():
        team.join(1)
        return [np.linalg.inv(w.dense.root @ w.dense.root.T) for w in spy.model.q[0].widths]

    before = grams()
    for start in range(0, 900 if share == "sums" else 30, 2):
        treat(team[0], TABLE[start : start + 2])
        if team.server.latest.version != spy.model.version:
            now = grams()
            found += sum(exposed(b - a, rows).sum() for a, b in zip(before, now, strict=True))
            before = now
    assert team.server.samples > 25
    assert found >= 25 if share == "rows" else found == 0


@given(st.integers(0, 99), st.sampled_from([40, 200, 600]), st.sampled_from([0.01, 0.05, 0.3]))
def test_no_batch_has_a_rare_feature_or_a_row_that_no_other_hides(seed, n, density):
    rng, team = np.random.default_rng(seed), Federation(arms_task(1, 12), share="sums")
    x = np.column_stack([rng.normal(size=(n, 2)), rng.random((n, 10)) < density])
    x[:, 2], x[1:3] = x[:, 3] + (np.arange(n) == 5), x[0]
    rewards = 1.0 * (np.arange(n) % rng.choice([2, n // 2, n // 4, n]) == 1)
    (unsent := team.learners[0].unsent).keep(
        Transitions.of(np.zeros(n, int), x, np.zeros(n, int), rewards)
    )
    if sums := unsent.take():
        counts = sums.grams[0].diagonal()[3:]
        assert sums.n_samples >= 24
        assert ((counts == 0) | (counts >= 10)).all()
        assert not exposed(sums.grams[0], x).any()
        assert not 0 < sums.powers[0] < 5
    assert unsent.n_sent + unsent.n_samples == n


def test_a_site_acts_as_a_ridge_fit_to_the_shared_rows_and_its_own():
    rng, theta = np.random.default_rng(0), np.array([1.0, -2, 0.5])
    team = Federation(arms_task(1, 3), n_agents=2, share="sums", alpha=np.inf, beta=1, ridge=2)
    x = rng.normal(size=(44, 3))
    y = x @ theta + rng.normal(size=44)
    for agent, rows in ((0, range(40)), (1, range(40, 44))):
        for row in rows:
            team[agent].observe(x[row], 0, y[row], x[row], True, False)
        team.exchange(agent)
    assert team.server.samples == 40
    inverse = np.linalg.inv(x.T @ x + 2 * np.eye(3))
    values, widths = team.estimate(x[0], agent=1)
    assert values[0] == pytest.approx(x[0] @ inverse @ x.T @ y)
    assert widths[0] ** 2 == pytest.approx(x[0] @ inverse @ x[0])


def test_a_site_goes_on_using_the_features_that_it_could_not_send():
    rng = np.random.default_rng(0)
    team = Federation(arms_task(1, 41, input_norm=1), n_agents=2, share="sums")
    x = np.column_stack([np.ones(360), np.tile(np.eye(40), (9, 1))])
    x[:, 0] += rng.normal(size=360)
    team.fit(fedgym.Log(x, np.zeros(360, int), x[:, 1] + x[:, 0], sites=np.zeros(360, int)))
    probe = np.eye(41)[1]
    assert team.server.samples > 300
    assert team.estimate(probe)[0] == pytest.approx(0, abs=0.05)
    assert team.estimate(probe, agent=0)[0] == pytest.approx(1, abs=0.15)


@pytest.mark.slow
def test_sums_beat_learning_alone():
    env = make("LinearBandit")
    sums, alone = (
        fedgym.run(team, env, episodes=3000, seed=0).regret[-1]
        for team in (
            Federation(env, n_agents=20, share="sums", seed=0),
            Independent(env, n_agents=20, seed=0),
        )
    )
    assert sums < alone


@pytest.mark.parametrize(("asked", "size"), [(None, 20), (5, 20), (50, 50)])
def test_min_batch_only_raises_the_size(asked, size):
    team = Federation(make("LinearBandit"), min_batch=asked, **{} if asked else {"share": "sums"})
    assert (team.share, team.promise.min_batch) == ("sums", size)


@pytest.mark.slow
def test_a_served_team_takes_only_sums_and_waiting_rows_survive(deployment, tmp_path):
    SCHEMA.save(deployment.file.with_name("schema.json"))
    deployment.file.write_text('agent = "Federation"\nschema = "schema.json"')
    assert "at least 18 rows" in deployment.start().process.stdout.readline()
    token = deployment.cli("token", "add", "north")
    with fedgym.connect(deployment.url, token, state=tmp_path / "north", timeout=60) as site:
        treat(site, TABLE[:15])
        choices = site.predict(TABLE)[0]
    assert json.loads(deployment.cli("status", "--json"))["waiting"] == 15
    with fedgym.connect(deployment.url, token, state=tmp_path / "north", timeout=60) as site:
        assert (site.predict(TABLE)[0] == choices).mean() > 0.9 > choices.mean() > 0.1
        treat(site, TABLE[15:400])
        assert site.close() + deployment.samples()["north"] == 400
    stored = sqlite3.connect(deployment.state / "server.sqlite").execute(
        "SELECT content FROM uploads"
    )
    uploads = [wire.unpack(content)["data"] for (content,) in stored]
    rows = np.column_stack([SCHEMA.encode(TABLE), np.ones(900)])
    assert {type(each) for each in uploads} == {Sums}
    assert not any(exposed(gram, rows).any() for each in uploads for gram in each.grams)
    for least in ({"min_batch": 19}, {"privacy": fedgym.Privacy(100)}):
        with pytest.raises(ValueError, match="asks for at least"):
            deployment.connect(str(least), **least)


@pytest.mark.slow
def test_rows_leave_only_if_both_sides_say_so(deployment, capsys):
    deployment.file.write_text(text := 'agent = "AsyncNLSVIUCB"\nenv = "LinearMDP"')
    assert main(["serve", str(deployment.file), "--state", str(deployment.state)]) == 2
    assert 'share = "rows"' in capsys.readouterr().err
    assert not deployment.state.exists()
    deployment.file.write_text(f'{text}\nshare = "rows"')
    with pytest.raises(ValueError, match="allow_rows=True"):
        deployment.start().connect("north", allow_rows=False)
    deployment.kill()
    deployment.file.write_text(text)  # a folder keeps what it shared
    assert deployment.start().connect("south").algorithm.share == "rows"
