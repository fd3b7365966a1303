"""A site as a web service: threads, late rewards, and a network that misbehaves."""

import gc
import os
import resource
import shutil
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pytest
from deploying import connect, proxy_to
from helpers import clinic_table, make, play
from processes import started, wait_for

import fedgym
from fedgym.service.config import read_config
from fedgym.service.server import DurableServer

pytestmark = pytest.mark.slow  # they start processes

TABLE = clinic_table()
ROWS = TABLE.to_dict("records")


@pytest.fixture
def clinic(deployment):
    schema = fedgym.Schema.from_table(TABLE, "outcome", site="site", reward_limits=(0, 1))
    schema.save(deployment.file.with_name("schema.json"))
    deployment.file.write_text(
        'agent = "AsyncNLinUCB"\nschema = "schema.json"\nalpha = 0.1\nshare = "rows"'
    )
    return deployment.start()


def treat(site, rows):
    for row in rows:
        decision = site.decide(row)
        site.reward(decision.id, decision.label == row["outcome"])


def test_decisions_outlive_a_restart_and_take_one_sound_reward(clinic, tmp_path):
    with clinic.connect("north", state=tmp_path / "north") as site:
        first, second = site.decide(ROWS[0]), site.decide(TABLE.iloc[1])
    assert (first.probability, first.label) == (0.5, ["better", "NA"][first.action])
    with connect(clinic.url, clinic.token, state=tmp_path / "north", expire_after=0.01) as site:
        with pytest.raises(ValueError, match="reward_limits"):
            site.reward(first.id, 1e6)
        site.reward(second.id, 1)
        site.reward(first.id, 0)
        with pytest.raises(ValueError, match="already has its reward"):
            site.reward(first.id, 1)
        late = site.decide(ROWS[2])
        wait_for(lambda: not site.pending)
        with pytest.raises(ValueError, match="expired"):
            site.reward(late.id, 1)
    assert clinic.samples() == {"north": 2}


def test_threads_share_a_site_and_new_sites_get_the_model(clinic):
    scorer = clinic.connect("scorer", refresh=0.05)
    for name, background in (("north", False), ("south", True)):
        with clinic.connect(name, background=background) as site, ThreadPoolExecutor(8) as pool:
            list(pool.map(treat, [site] * 8, [ROWS[:50]] * 8))
    assert clinic.samples() == {"north": 400, "south": 400, "scorer": 0}
    with clinic.connect("west") as new:
        assert new.learner.model.version > 0
        wait_for(lambda: scorer.learner.model.version == new.learner.model.version)
        np.testing.assert_array_equal(scorer.predict(TABLE)[0], new.predict(TABLE)[0])
    scorer.close()


@pytest.mark.filterwarnings("ignore:This process")
def test_a_forked_child_is_refused(clinic):
    with clinic.connect("north") as site:
        if not (child := os.fork()):
            try:
                site.decide(ROWS[0])
            except RuntimeError as error:
                os._exit(0 if "fork" in str(error) else 1)
            os._exit(1)
        assert os.waitpid(child, 0)[1] == 0
        treat(site, ROWS[:5])
    assert clinic.samples() == {"north": 5}


def test_nothing_waits_for_a_hung_server_in_the_background(clinic):
    token, hung, back = clinic.cli("token", "add", "north"), threading.Event(), threading.Event()
    with proxy_to(clinic.url) as proxy:
        site = connect(proxy.url, token, background=True, timeout=600)
        proxy.meddle = lambda *_: hung.set() or not back.wait()
        treat(site, ROWS[:1])
        assert hung.wait(60)
        treat(site, ROWS[1:50])
        assert site.unsent == 50
        back.set()
        site.close()
    assert clinic.samples() == {"north": 50}


def test_what_a_proxy_does_is_logged_and_loses_nothing(clinic, caplog, monkeypatch):
    def drip(start):
        def meddle(request, _):
            request.wfile.write(b"HTTP/1.0 200 OK\r\n" + start)
            while time.sleep(0.05) or request.wfile.write(b"."):
                pass

        return meddle

    monkeypatch.setenv("HTTP_PROXY", "http://127.0.0.1:1")
    monkeypatch.setenv("ALL_PROXY", "socks5://127.0.0.1:1")
    with proxy_to(clinic.url) as proxy:
        proxy.handle_error = lambda *_: None
        site = connect(proxy.url, clinic.cli("token", "add", "north"), timeout=1)
        for cause, proxy.meddle in {
            "301.*elsewhere": lambda request, _: request.answer(301, Location="/elsewhere"),
            "403": lambda request, _: request.answer(403),
            "not as a fedgym server": lambda request, _: request.answer(200, b"<html>"),
            "ReadTimeout": drip(b"\r\n"),
            "timed out": drip(b"Endless: "),
        }.items():
            treat(site, ROWS * 2)
            with pytest.raises(ConnectionError, match=cause):
                site.sync()
            assert cause[:3] in caplog.text
        proxy.meddle = lambda request, body: len(body) > 700 and request.answer(413)
        site.sync()
        assert clinic.samples() == {"north": 1200}

        asked = []
        proxy.meddle = lambda request, _: asked.append(1) or request.answer(429, Retry_After=60)
        for _ in range(3):
            with pytest.raises(ConnectionError, match="429"):
                site.sync()
        assert len(asked) == 1


def test_a_site_can_move_to_a_new_folder(deployment, tmp_path):
    env, state = make("LinearBandit"), tmp_path / "north"
    site = deployment.start().connect("north", state=state)
    play(site, env, 5)
    site.sync()
    deployment.kill()
    with pytest.raises(ConnectionError), site:
        play(site, env, 7)
    shutil.rmtree(deployment.state)
    with pytest.raises(ValueError, match="adopt=True"):
        deployment.start().connect("north", state=state)
    connect(deployment.url, deployment.token, state=state, adopt=True).close()
    assert deployment.samples() == {"north": 7}


def test_a_full_disk_at_a_site_names_the_folder_and_keeps_the_decision(clinic, tmp_path):
    with clinic.connect("north", state=tmp_path / "north") as site:
        decision, limits = site.decide(ROWS[0]), resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1, limits[1]))
        try:
            with pytest.raises(OSError, match="north"):
                site.reward(decision.id, 1)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        site.reward(decision.id, 1)
    assert clinic.samples() == {"north": 1}


@pytest.mark.parametrize(
    ("name", "functions", "episodes"),
    [
        ("DigitsBandit", "kernel", 150),
        ("DigitsBandit", "linear", 150),
        ("LinearBandit", "linear", 500),
        ("LinearMDP", "linear", 80),
    ],
)
def test_bytes_are_those_that_cross(deployment, name, functions, episodes):
    settings = f'env = "{name}"\nfunctions = "{functions}"\nn_agents = 2\nseed = 0'
    deployment.file.write_text(f'share = "rows"\nagent = "AsyncNLSVIUCB"\n{settings}')
    env = make(name)
    play(
        team := fedgym.agents.AsyncNLSVIUCB(env, functions=functions, n_agents=2, seed=0),
        env,
        episodes,
    )
    with proxy_to(deployment.start().url) as proxy:
        tokens = [deployment.cli("token", "add", site) for site in "ab"]
        sites = [connect(proxy.url, tokens[m], seed=0, index=m, timeout=60) for m in (0, 1)]
        proxy.crossed.clear()
        play(sites, env, episodes)
    crossed = sum(len(sent) + len(received) for sent, received in proxy.crossed)
    assert sum(site.traffic.bytes for site in sites) == crossed
    assert 0 < (crossed - team.traffic.bytes) / team.traffic.messages < 1000  # ids and names


def test_close_loses_no_reward_that_another_thread_reports(clinic):
    site, accepted = clinic.connect("north", background=True), []

    def work():
        with pytest.raises(ValueError, match="closed"):
            while True:
                accepted.append(treat(site, ROWS[:1]))

    working = ThreadPoolExecutor().submit(work)
    wait_for(lambda: len(accepted) > 20)
    assert (site.close(), working.result()) == (0, None)
    assert clinic.samples() == {"north": len(accepted)}


def test_a_damaged_message_is_sent_again(clinic):
    def flip_every_other(body):
        flips.append(body)
        return body[:-3] + bytes([body[-3] ^ 1]) + body[-2:] if body and len(flips) % 2 else body

    with proxy_to(clinic.url) as proxy:
        for way in ("on_request", "on_reply"):
            flips = []
            proxy.on_request = proxy.on_reply = lambda body: body
            setattr(proxy, way, flip_every_other)
            with connect(proxy.url, clinic.cli("token", "add", way), timeout=60) as site:
                for row in ROWS[:20]:
                    site.reward(site.decide(row).id, 0.25)
    assert clinic.samples() == {"on_request": 20, "on_reply": 20}
    assert clinic.cli("status").count(" 0.25 ") == 2


ENDINGS = {
    "exit": "site = work()",
    "collected": "work(); gc.collect(); os._exit(0)",
    "worker": "multiprocessing.Process(target=lambda: kept.append(work())).start()",
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_site_with_no_folder_delivers_without_close(deployment, tmp_path, ending):
    (tmp_path / "ends.py").write_text(
        "import gc, multiprocessing, os, sys, gymnasium, fedgym\n"
        "multiprocessing.set_start_method('fork'); kept = []\n"
        "def work():\n"
        "    site = fedgym.connect(*sys.argv[1:], allow_rows=True)\n"
        "    fedgym.run(site, gymnasium.make('fedgym/LinearBandit-v0'), episodes=300, seed=0)\n"
        "    assert site.unsent\n"
        f"    return site\n{ENDINGS[ending]}"
    )
    token = deployment.start().cli("token", "add", "north")
    with started("ends", deployment.url, token, cwd=tmp_path) as site:
        assert site.wait() == 0
    assert deployment.samples() == {"north": 300}


def test_a_site_that_is_collected_in_an_outage_delivers_afterwards(deployment):
    site = deployment.start().connect("north")
    deployment.kill()
    play(site, make("LinearBandit"), 9)
    del site
    gc.collect()
    deployment.start()
    assert wait_for(lambda: deployment.samples() == {"north": 9})


def test_close_with_no_folder_keeps_what_the_server_refuses(clinic):
    with proxy_to(clinic.url) as proxy:
        site = connect(proxy.url, clinic.cli("token", "add", "north"), timeout=60)
        proxy.meddle = lambda request, _: request.answer(422)
        treat(site, ROWS[:9])
        for _ in range(2):
            with pytest.raises(ValueError, match="9 samples were not delivered"):
                site.close()
        proxy.meddle = lambda *_: False
        assert (site.close(), clinic.samples()) == (0, {"north": 9})


@pytest.mark.parametrize("days", [8, -8])
@pytest.mark.parametrize("from_the_start", [False, True])
def test_a_wrong_clock_deletes_nothing(clinic, tmp_path, monkeypatch, days, from_the_start):
    def again():
        return connect(clinic.url, clinic.token, state=tmp_path / "north", timeout=60)

    site, right = clinic.connect("north", state=tmp_path / "north"), time.time
    treat(site, ROWS[:5])
    pending = site.decide(ROWS[5])
    with monkeypatch.context() as wrong:
        wrong.setattr(time, "time", lambda: right() + days * 86400)
        if from_the_start:
            site.close()
            site = again()
        meanwhile = site.decide(ROWS[6])
    with site:
        site.decide(ROWS[7])
        site.reward(pending.id, 1)
        site.reward(meanwhile.id, 1)
        assert len(site.log()) == 7


def test_what_has_expired_leaves_the_folder(clinic, tmp_path):
    with clinic.connect("north", state=tmp_path / "north", expire_after=0.01) as site:
        site.observe(ROWS[0], 0, 1, None, True, False)
        site.sync()
        first = site.decide(ROWS[0])
        moment = time.time()
        wait_for(lambda: site.connection.server_time() > moment + 0.01)
        site.decide(ROWS[1])
        site.sync()
    left = "\n".join(sqlite3.connect(tmp_path / "north/site.sqlite").iterdump())
    assert first.id not in left
    assert 'INSERT INTO "uploads"' not in left


@pytest.mark.parametrize(("epsilon", "holds"), [(1000, False), (8, False), (1, True)])
def test_min_batch_is_not_traded_for_a_weak_privacy(deployment, epsilon, holds):
    schema = fedgym.Schema.from_table(TABLE, "outcome", site="site", reward_limits=(0, 1))
    schema.save(deployment.file.with_name("schema.json"))
    promises = f"min_batch = 20\n[privacy]\nepsilon = {epsilon}"
    deployment.file.write_text(f'agent = "Federation"\nschema = "schema.json"\n{promises}')
    deployment.start()
    for asked in ({"min_batch": 20}, {"min_batch": 20, "privacy": fedgym.Privacy(1000)}):
        if holds:
            assert deployment.connect(str(asked), **asked).close() == 0
        else:
            with pytest.raises(ValueError, match="too little noise"):
                deployment.connect(str(asked), **asked)


def test_a_site_learns_no_row_twice(deployment, tmp_path):
    env = make("LinearBandit")
    deployment.file.write_text('agent = "Federation"\nenv = "LinearBandit"\nshare = "rows"')
    url, token = deployment.start().url, deployment.cli("token", "add", "north")
    log = fedgym.record(fedgym.agents.RandomAgent(env, seed=0), env, 50, seed=0)
    with connect(url, token, state=tmp_path / "site", timeout=60) as site:
        site.fit(log).reward(site.decide(log.observations[0]).id, 1)
    with connect(url, token, state=tmp_path / "site", timeout=60) as site:
        for again in (log, site.log()):
            with pytest.raises(ValueError, match="only once"):
                site.fit(again)
    assert deployment.samples() == {"north": 51}


def test_a_site_knows_its_own_log_after_a_restart_and_after_it_has_expired(clinic, tmp_path):
    with clinic.connect("north", state=tmp_path / "north") as site:
        treat(site, ROWS[:30])
        log = site.log()
        site.journal.execute("DELETE FROM decisions")  # as when they expire
    with connect(clinic.url, clinic.token, state=tmp_path / "north", timeout=60) as site:
        with pytest.raises(ValueError, match="only once"):
            site.fit(log)
        treat(site, ROWS[30:40])
        for own in (log, site.log()):
            with pytest.raises(ValueError, match="flatter"):
                fedgym.evaluate(site, own)
    assert clinic.samples() == {"north": 40}


@pytest.fixture
def private(deployment):
    schema = fedgym.Schema.from_table(TABLE, "outcome", site="site", reward_limits=(0, 1))
    schema.save(deployment.file.with_name("schema.json"))
    deployment.file.write_text('agent = "Federation"\nschema = "schema.json"\nprivacy.epsilon = 4')
    return deployment


@pytest.mark.filterwarnings("ignore:.*stayed at the site")
def test_under_privacy_a_restarted_site_plays_no_table_twice(private, tmp_path):
    TABLE.to_csv(file := tmp_path / "table.csv", index=False)
    env = gym.make("fedgym/DatasetBandit-v0", data=file, label="outcome", drop=["site"])
    with private.start().connect("north", state=tmp_path / "north") as site:
        fedgym.run(site, env, episodes=40)
    with connect(private.url, private.token, state=tmp_path / "north", timeout=60) as site:
        with pytest.raises(ValueError, match="only once"):
            fedgym.run(site, env, episodes=40)
        assert site.unsent + private.samples()["north"] == 40


def test_under_privacy_a_folder_keeps_its_range_of_rewards(private):
    text = private.file.read_text()
    for same in (text, f"{text}\nreward_limits = [0, 1]"):
        private.file.write_text(same)
        DurableServer(read_config(private.file), private.state).close()
    private.file.write_text(f"{text}\nreward_limits = [0, 10]")
    with pytest.raises(ValueError, match=r"range of rewards is \[0.0, 1.0\]"):
        DurableServer(read_config(private.file), private.state)
