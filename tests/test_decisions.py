"""The decision service: declared schemas, rankings, unanswered decisions, workers and rollback."""

import io
import json
import os
import re
import signal
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import pytest
from deploying import connect
from helpers import arms_task, exposed, make
from hypothesis import given
from hypothesis import strategies as st
from processes import free_port, started, wait_for

import fedgym
from fedgym import Schema
from fedgym.agents import Federation, RandomAgent
from fedgym.cli import main
from fedgym.data.tables.growth import grown
from fedgym.federation.seams import Step
from fedgym.service import wire

pytestmark = pytest.mark.filterwarnings("ignore:.*(stayed at the site|too few to be sent)")
slow, SHARES = pytest.mark.slow, pytest.mark.parametrize("share", ["rows", "sums"])

PLANS = Schema.declare({"age": (18, 90), "plan": ["free", "gold"]}, actions=["B", "A"])
SHOP = make("RecommenderBandit", n_items=12, max_items=8).unwrapped


def serve(deployment, schema=PLANS, share="rows", more=""):
    schema.save(deployment.file.with_name("schema.json"))
    text = f'agent = "Federation"\nschema = "schema.json"\nseed = 0\nshare = "{share}"\n{more}'
    deployment.file.write_text(text)
    return deployment.start()


def visitors(n, seed=0):
    rng = np.random.default_rng(seed)
    return [
        {"age": rng.uniform(18, 90), "plan": str(rng.choice(["free", "gold"]))} for _ in range(n)
    ]


def treat(site, rows):
    """Gold wants A."""
    for row in rows:
        decision = site.decide(row)
        site.reward(decision.id, (decision.label == "A") == (row["plan"] == "gold"))


def requests(n, seed=0):
    for number in range(n):
        info = SHOP.reset(seed=None if number else seed)[1]
        yield info["context"], info["items"]


def test_hashed_values_need_no_list_and_are_told_apart(tmp_path):
    schema = Schema.declare({"city": "category", "note": "text"}, actions=["A", "B"])
    schema.save(tmp_path / "schema.json")
    assert Schema.load(tmp_path / "schema.json") == schema
    cities = schema.encode([{"city": f"city {n}", "note": None} for n in range(25)])
    assert np.linalg.matrix_rank(cities) == 25
    first = {"city": " Oslo", "note": "Late, broken!"}
    second = {"City": "OSLO", "note": "broken late"}
    np.testing.assert_array_equal(schema.encode(first), schema.encode(second))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"columns": {"a": (1, 1)}, "actions": ["A"]}, "range such as"),
        ({"columns": {"a": "number"}, "actions": ["A"]}, "range such as"),
        ({"columns": {"a": "text"}, "actions": "AB"}, "list of texts"),
        ({"columns": {"a": "text"}, "actions": ["A", "a"]}, "must all differ"),
        ({"columns": {"a": "text"}}, "either actions"),
    ],
)
def test_a_bad_declaration_names_its_cause(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        Schema.declare(**arguments)


def test_a_tables_free_text_is_learnt_from():
    rng = np.random.default_rng(0)
    words = [f"w{'abcdefgh'[n % 8]}{'xyzuv'[n // 8]}" for n in range(40)]
    labels = rng.choice(["late", "broken"], 400)
    table = pd.DataFrame(
        {"note": [f"{' '.join(rng.choice(words, 4))} {each}" for each in labels], "kind": labels}
    )
    env = make("DatasetBandit", data=table, label="kind")
    assert fedgym.run(Federation(env, seed=0), env, episodes=400, seed=0).returns[200:].mean() > 0.9
    assert "late" not in Schema.from_table(table, "kind").to_json().split('"label"')[0]


@pytest.mark.parametrize("functions", ["linear", "kernel", "logistic"])
@given(st.permutations(range(6)))
def test_a_corrected_zero_is_as_if_the_reward_had_come_in_time(functions, order):
    x, found = np.random.default_rng(0).normal(size=(6, 2)), []
    for is_late in (False, True):
        task = arms_task(1, 2, input_norm=1, reward_range=(0, 1))
        team = Federation(task, functions=functions, alpha=0, beta=1, ridge=1, seed=0)
        for row in order:
            team.observe(x[row], 0, row < 3 and not is_late, x[row], True, False)
        for row in range(3 * is_late):
            team.learners[0].correct(Step(x[row], 0, 1.0, None, None, True, False))
            team.exchange(0)
        found.append(np.ravel(team.estimate(x, agent=0)))
    assert found[1] == pytest.approx(found[0], abs=1e-4)
    assert team.steps_taken == 6


@slow
def test_a_default_is_learnt_once_also_across_a_restart(deployment, tmp_path):
    options = {"state": tmp_path / "north", "expire_after": 2, "default_reward": 0}
    with serve(deployment).connect("north", **options) as site:
        first, second, _ = map(site.decide, visitors(3))
        site.reward(first.id, 1)
    assert deployment.samples() == {"north": 1}
    with connect(deployment.url, deployment.token, **options) as site:
        wait_for(lambda: not site.pending)
        with pytest.raises(ValueError, match="default of 0"):
            site.reward(second.id, 1)
        frame = site.log().to_frame()
        assert (site.late, frame["reward"].tolist()) == (1, [1, 0, 0])
        assert (frame["id"][0], frame["version"][0], frame["score: A"][0]) == (
            first.id,
            0,
            first.scores["A"],
        )
        assert list(fedgym.Log.from_table(frame).observations) == ["age", "plan"]
    connect(deployment.url, deployment.token, **options).close()
    assert deployment.samples() == {"north": 3}


@slow
@SHARES
def test_a_site_that_reports_only_clicks_learns_and_a_late_click_corrects(deployment, share):
    site = serve(deployment, share=share).connect("north")
    rng = np.random.default_rng(0)
    unclicked = []
    for row in visitors(900):
        decision = site.decide(row)
        if rng.random() < (0.5 if (decision.label == "A") == (row["plan"] == "gold") else 0.15):
            site.reward(decision.id, 1)
        else:
            unclicked.append(decision.id)
    wait_for(lambda: site.pending and len(site.log()) == 900)
    gold, free = (site.decide({"age": 50, "plan": plan}).scores for plan in ("gold", "free"))
    assert gold["A"] == pytest.approx(0.5, abs=0.12) == free["B"]
    assert gold["A"] > gold["B"] and free["B"] > free["A"]
    for late in unclicked:
        site.reward(late, 1)
    site.sync()
    assert max(site.decide({"age": 50, "plan": "gold"}).scores.values()) == pytest.approx(
        1, abs=0.1
    )


@slow
def test_under_privacy_a_click_is_learnt_no_sooner_than_a_default(deployment):
    serve(deployment, share="sums", more="reward_limits = [0, 1]\nprivacy.epsilon = 1")
    site = deployment.connect("north", expire_after=3, default_reward=0)
    clicked, _ = map(site.decide, visitors(2))
    site.reward(clicked.id, 1)
    with pytest.raises(ValueError, match="already has"):
        site.reward(clicked.id, 1)
    assert site.unsent == 0
    wait_for(lambda: site.unsent == 2)
    assert site.learner.unsent.peek().reward.tolist() == [1, 0]


@slow
def test_a_site_whose_rewards_vary_is_left_as_it_is(deployment):
    with serve(deployment).connect("north") as site:
        for reward, row in zip([0] + [1] * 30, visitors(31), strict=True):
            site.decide(row)
            site.reward(site.decide(row).id, reward)
    assert deployment.samples() == {"north": 31}


@slow
def test_a_default_of_zero_alone_does_not_wait_for_a_week(deployment):
    site = serve(deployment).connect("north", default_reward=0)
    for price, row in enumerate(visitors(20), 1):
        site.decide(row)
        site.reward(site.decide(row).id, price)
    wait_for(lambda: site.pending and len(site.log()) == 40)
    assert site.log().rewards.sum() == 210


def test_words_keep_their_marks_and_ids_their_case():
    schema = Schema.declare({"note": "text"}, actions=["A", "B"])
    composed, decomposed, one, other = schema.encode(
        {"note": ["café", "cafe\u0301", "किताब", "कुतुब"]}
    )
    assert (composed == decomposed).all() and (one != other).any()
    shop = Schema.declare({"age": (18, 90)}, items={"plan": ["free", "gold"]})
    items = [{"id": "aB", "plan": None}, {"id": "Ab", "plan": None}]
    first, second = shop.arms(shop.request({"age": 30}, items), False)
    (unlisted,) = shop.arms(shop.request({"age": 30}, [{"id": "aB", "plan": "new"}]), False)
    assert (first != second).any() and (first == unlisted).all()


def test_a_schema_grows_by_an_items_column():
    old = Schema.declare({"price": (0, 9)}, items={"genre": "text"})
    new = Schema.declare({"price": (0, 9)}, items={"genre": "text", "price": (0, 500)})
    assert [column.name for column in grown(old, new).items] == ["genre", "price"]
    assert grown(new, old) is None


@slow
def test_rank_learns_tastes_and_appeal_and_scores_a_new_item(deployment):
    schema = Schema.declare({"age": (18, 90)}, items={"genre": "text"})
    site, rng = serve(deployment, schema).connect("north"), np.random.default_rng(0)
    items = [{"id": n, "genre": ["jazz", "pop"][n % 2]} for n in range(6)]
    for age in rng.uniform(18, 90, 150):
        ranking = site.rank({"age": age}, items, k=3)
        assert ranking.scores == sorted(ranking.scores, reverse=True)
        for item in ranking.items:
            site.reward(ranking.id, 3 + ((age > 54) != item % 2) + (item == 4), item=str(item))
    site.sync()
    new = [{"id": "a", "genre": "Jazz"}, {"id": "b", "genre": ["pop"]}]
    assert [site.rank({"age": age}, new, k=5).items for age in (85, 20)] == [["a", "b"], ["b", "a"]]
    assert site.rank({"age": 85}, items).items == [4]
    many = [{"id": n, "genre": "pop"} for n in range(10_000)]
    assert len(site.rank({"age": 30}, many, k=2).items) == 2
    for bad, cause in (
        ([], "1 to 10,000"),
        ([{"genre": "a"}], r"items\[0\]"),
        (new * 2, "different ids"),
    ):
        with pytest.raises(ValueError, match=cause):
            site.rank({"age": 30}, bad)
    with pytest.raises(ValueError, match="item must be one of"):
        site.reward(ranking.id, 1)


@slow
def test_a_log_of_rankings_judges_another_policy(deployment, tmp_path):
    serve(deployment, SHOP.schema, more='exploration = "inverse_gap"\nbeta = 50')
    site, truth = deployment.connect("north", seed=1), []
    for number, (context, items) in enumerate(requests(900)):
        ranking, rates = site.rank(context, items), SHOP.click_rates()
        site.reward(ranking.id, rates[ranking.items[0]])
        truth += [np.mean(list(rates.values()))] * (number >= 450)
    site.log().to_frame().to_csv(tmp_path / "log.csv", index=False)
    log = fedgym.Log.from_table(tmp_path / "log.csv")
    uniform = fedgym.evaluate(RandomAgent(SHOP.schema), log[450:])
    fitted = fedgym.evaluate(Federation(SHOP.schema, seed=0).fit(log[:450]), log[450:])
    assert uniform.low < np.mean(truth) < uniform.high < 1.5 * uniform.low
    assert fitted.value > 1.3 * uniform.value
    several = site.rank(context, items, k=2)
    site.reward(several.id, 1, several.items[0])
    site.sync()
    with pytest.raises(ValueError, match="k = 1"):
        fedgym.evaluate(RandomAgent(SHOP.schema), fedgym.Log.from_table(site.log().to_frame()))


@slow
def test_sums_of_rankings_and_text_give_no_row_and_no_rare_word_away(deployment):
    schema = Schema.declare({"query": "text"}, items={"price": (0, 100)})
    site = serve(deployment, schema, "sums").connect("north")
    rng = np.random.default_rng(0)
    rows = []
    for number in range(190):
        context = {"query": "secret" if number == 7 else f"word{rng.integers(3)}"}
        items = [{"id": n, "price": rng.uniform(0, 100)} for n in range(12)]
        ranking = site.rank(context, items, k=12)
        rows += list(schema.arms(schema.request(context, items)))
        for item in ranking.items:
            site.reward(ranking.id, rng.random(), item=item)
    site.close()
    stored = sqlite3.connect(deployment.state / "server.sqlite").execute(
        "SELECT content FROM uploads"
    )
    ((gram,),) = (wire.unpack(content)["data"].grams for (content,) in stored)
    others = np.delete(rows, range(84, 96), axis=0).any(axis=0)
    assert np.any(rows, axis=0)[~others].sum() > 10
    assert not gram[~others].any()
    assert not exposed(gram, np.array(rows)).any()


@slow
@pytest.mark.parametrize(
    ("share", "functions"), [("rows", "linear"), ("sums", "quadratic"), ("rows", "kernel")]
)
def test_a_schema_may_grow_under_running_and_resting_sites(deployment, tmp_path, share, functions):
    more, probe = f'functions = "{functions}"', {"age": 40, "plan": "gold"}
    running = serve(deployment, share=share, more=more).connect("north", expire_after=999)
    with deployment.connect("south", state=tmp_path / "south", expire_after=999) as resting:
        treat(resting, visitors(150, 1))
        waiting = resting.decide(probe)
    treat(running, visitors(150))
    running.sync()
    before = running.decide(probe)
    assert running.decide(probe | {"plan": "trial"}) and running.unknown == {"plan": 1}

    deployment.kill()
    larger = Schema.declare(
        {"note": {"kind": "text", "size": 8}, "plan": ["trial", "gold", "free"], "age": (18, 90)},
        actions=["C", "A", "B"],
    )
    serve(deployment, larger, share, more)
    running.sync()
    after = running.decide(probe).scores
    assert (list(after), after["A"], after["B"]) == (
        list("CAB"),
        *(pytest.approx(before.scores[a], abs=0.02) for a in "AB"),
    )
    running.reward(before.id, 1)
    with connect(
        deployment.url, deployment.token, state=tmp_path / "south", expire_after=999
    ) as resting:
        resting.reward(waiting.id, 1)
        assert resting.log().to_frame()["action"].iloc[-1] == waiting.label
        stayed = resting.close() + running.close()
    assert deployment.held() + stayed == 302
    deployment.start().kill()
    PLANS.save(deployment.file.with_name("schema.json"))
    with pytest.raises(ValueError, match="different task"):
        deployment.held()


@slow
@SHARES
def test_a_rollback_reaches_sites_and_the_rows_that_they_hold(
    deployment, tmp_path, share, monkeypatch
):
    site = serve(deployment, share=share).connect("north", state=tmp_path / "north")
    idle = deployment.connect("idle", refresh=0.2)
    treat(site, visitors(150))
    site.sync()
    version, moment = site.version, datetime.now(UTC).isoformat()
    sent = deployment.samples()["north"]
    for row in visitors(83, 1):
        site.reward(site.decide(row).id, 0.5)
    pending = site.decide(visitors(1)[0])
    wait_for(lambda: idle.version > version)
    monkeypatch.setattr("sys.stdin", io.StringIO("n\n"))
    assert main(["rollback", moment, "--state", str(deployment.state)]) == 1
    assert deployment.samples()["north"] > 150
    deployment.cli("rollback", moment, "--yes")
    wait_for(lambda: idle.version == version)
    site.reward(pending.id, 0.5)
    treat(site, visitors(3, 2))
    site.sync()
    assert set(site.log().rewards) == {0, 1}
    held = site.close() + deployment.samples()["north"]
    assert sent + 3 <= held <= 153  # a sum is erased whole, with the rows that waited for it


@slow
def test_processes_share_decisions_and_each_reward_counts_once(deployment, tmp_path):
    sites = [serve(deployment, share="sums").connect("north", state=tmp_path / "north")]
    sites += [connect(deployment.url, deployment.token, state=tmp_path / "north") for _ in "ab"]
    ids = [sites[n % 3].decide(row).id for n, row in enumerate(visitors(200))]

    def report(site):
        accepted = 0
        for number, each in enumerate(ids):
            try:
                accepted += not site.reward(each, number % 2)
            except ValueError as error:
                assert "already has" in str(error)
        return accepted

    assert sum(ThreadPoolExecutor().map(report, sites)) == 200
    assert [site.close() for site in sites][-1] + deployment.samples()["north"] == 200


@pytest.fixture
def web(deployment, tmp_path, monkeypatch):
    monkeypatch.setenv("FEDGYM_TOKEN", serve(deployment).cli("token", "add", "north"))

    def start(*options):
        command = "site", deployment.url, "--state", tmp_path / "north", "--port", 0, "--allow-rows"
        process = deployment.stack.enter_context(
            started("fedgym", *command, *options, stdout=subprocess.PIPE)
        )
        url = process.stdout.readline().split()[-1]
        return process, deployment.stack.enter_context(
            httpx.Client(base_url=url, trust_env=False, timeout=90)
        )

    return start


@slow
def test_the_json_routes_name_what_is_wrong(web, deployment, monkeypatch, capsys):
    assert main(["site", deployment.url, "--state", "unused", "--tls-proxy"]) == 2
    assert "FEDGYM_SITE_KEY" in capsys.readouterr().err
    monkeypatch.setenv("FEDGYM_SITE_KEY", "key")
    _, http = web()
    assert http.post("/decide", json={"context": {}}).status_code == 401
    http.headers.update({"Authorization": "Bearer key", "Content-Type": "application/json"})
    key = http.post("/decide", json={"context": visitors(1)[0]}).json()["id"]
    for route, body, status, field in (
        ("decide", "{", 422, "body"),
        ("decide", "{}", 422, "context"),
        ("decide", '{"context": {"age": "old", "plan": "gold"}}', 422, "age"),
        ("decide", '{"context": {"age": {}, "plan": [1]}}', 422, "context"),
        ("rank", '{"context": {}, "items": [], "k": 0}', 422, '"k"'),
        ("reward", '{"id": "none", "value": 1}', 404, "none"),
        ("reward", f'{{"id": "{key}", "value": NaN}}', 422, "value"),
        ("reward", f'{{"id": "{key}", "value": 1, "item": 3}}', 422, '"item"'),
        ("reward", f'{{"id": "{key}", "value": 1}}', 200, "ok"),
        ("reward", f'{{"id": "{key}", "value": 1}}', 409, "already"),
    ):
        reply = http.post(route, content=body)
        assert (reply.status_code, field in reply.text) == (status, True), body
    assert set(http.get("/openapi.json").json()["paths"]) == {
        "/decide",
        "/rank",
        "/reward",
        "/health",
    }


@slow
def test_killing_workers_and_the_server_loses_and_doubles_no_reward(web, deployment, tmp_path):
    (process, http), done = web("--workers", 2), []

    def post(route, body):
        while True:
            try:
                return http.post(route, json=body)
            except httpx.TransportError:
                time.sleep(0.1)

    def work(seed):
        for row in visitors(60, seed):
            key = post("decide", {"context": row}).json()["id"]
            done.append(post("reward", {"id": key, "value": seed % 2}).status_code)

    with ThreadPoolExecutor(4) as pool:
        working = pool.map(work, range(4))
        wait_for(lambda: len(done) > 60)
        for worker in (
            Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()[-2:]
        ):
            os.kill(int(worker), signal.SIGKILL)
        deployment.kill()
        deployment.start()
        list(working)
    process.terminate()
    process.wait()
    assert set(done) <= {200, 409}
    connect(deployment.url, os.environ["FEDGYM_TOKEN"], state=tmp_path / "north").close()
    assert deployment.held() == 240


@slow
def test_the_pages_commands_run(tmp_path):
    page = (Path(__file__).parents[1] / "docs/decisions.md").read_text().split("\n## In Python")[0]
    for port in ("8000", "8080"):
        page = page.replace(port, str(free_port()))
    script = "\n".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL))
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "no_proxy": "*"}
    script = f"set -e; trap 'kill $(jobs -p) 2>/dev/null; wait' EXIT\n{script}"
    said = subprocess.check_output(
        ["bash", "-c", script], cwd=tmp_path, env=os.environ | path, text=True, timeout=200
    )
    assert '{"status":"ok"}' in said
    assert len(json.loads((tmp_path / "ranking.json").read_text())["items"]) == 2
