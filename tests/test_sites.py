"""A site as a web service: threads, late rewards, and a network that misbehaves."""

import os
import resource
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from deploying import proxy_to
from helpers import clinic_table, make, play
from processes import wait_for

import fedgym

TABLE = clinic_table()
ROWS = TABLE.to_dict("records")


@pytest.fixture
def clinic(deployment):
    schema = fedgym.Schema.from_table(TABLE, "outcome", site="site", reward_limits=(0, 1))
    schema.save(deployment.file.with_name("schema.json"))
    deployment.file.write_text('agent = "AsyncNLinUCB"\nschema = "schema.json"\nalpha = 0.1')
    return deployment.start()


def treat(site, rows):
    for row in rows:
        decision = site.decide(row)
        site.reward(decision.id, decision.label == row["outcome"])


def test_decisions_outlive_a_restart_and_take_one_sound_reward(clinic, tmp_path):
    with clinic.connect("north", state=tmp_path / "north") as site:
        first, second = site.decide(ROWS[0]), site.decide(TABLE.iloc[1])
    assert (first.probability, first.label) == (0.5, ["better", "NA"][first.action])
    with fedgym.connect(
        clinic.url, clinic.token, state=tmp_path / "north", expire_after=0.01
    ) as site:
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
        assert new.client.policy.version > 0
        wait_for(lambda: scorer.client.policy.version == new.client.policy.version)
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
        site = fedgym.connect(proxy.url, token, background=True, timeout=600)
        proxy.meddle = lambda *_: hung.set() or not back.wait()
        treat(site, ROWS[:1])
        assert hung.wait(60)
        treat(site, ROWS[1:50])
        assert site.unsent == 50
        back.set()
        site.close()
    assert clinic.samples() == {"north": 50}


def test_what_a_proxy_does_is_logged_and_loses_nothing(clinic, caplog, monkeypatch):
    def drip(request, _):
        request.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
        while time.sleep(0.05) or request.wfile.write(b"."):
            pass

    monkeypatch.setenv("HTTP_PROXY", "http://127.0.0.1:1")
    with proxy_to(clinic.url) as proxy:
        proxy.handle_error = lambda *_: None
        site = fedgym.connect(proxy.url, clinic.cli("token", "add", "north"), timeout=1)
        for cause, proxy.meddle in {
            "301.*elsewhere": lambda request, _: request.answer(301, Location="/elsewhere"),
            "403": lambda request, _: request.answer(403),
            "not as a fedgym server": lambda request, _: request.answer(200, b"<html>"),
            "too slowly": drip,
        }.items():
            treat(site, ROWS * 2)
            with pytest.raises(ConnectionError, match=cause):
                site.sync()
            assert cause[:3] in caplog.text
        proxy.meddle = lambda request, body: len(body) > 700 and request.answer(413)
        site.sync()
        assert ("in parts" in caplog.text, clinic.samples()) == (True, {"north": 960})

        asked = []
        proxy.meddle = lambda request, _: asked.append(1) or request.answer(429, Retry_After=60)
        for _ in range(3):
            with pytest.raises(ConnectionError, match="429"):
                site.sync()
        assert len(asked) == 1


def test_a_site_is_told_of_a_restore_and_can_move_to_a_new_folder(deployment, tmp_path, caplog):
    env, state = make("LinearBandit"), tmp_path / "north"
    with deployment.start().connect("north", state=state) as site:
        play(site, env, 5)
        site.sync()
        deployment.cli("backup", str(tmp_path / "backup"))
        play(site, env, 5)
    deployment.kill()
    deployment.state = tmp_path / "backup"
    site = fedgym.connect(deployment.start().url, deployment.token, state=state)
    assert (deployment.samples(), "the server has lost" in caplog.text) == ({"north": 5}, True)

    deployment.kill()
    with pytest.raises(ConnectionError), site:
        play(site, env, 7)
    shutil.rmtree(deployment.state)
    with pytest.raises(ValueError, match="adopt=True"):
        deployment.start().connect("north", state=state)
    fedgym.connect(deployment.url, deployment.token, state=state, adopt=True).close()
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
    deployment.file.write_text(f'agent = "AsyncNLSVIUCB"\n{settings}')
    env = make(name)
    play(
        team := fedgym.agents.AsyncNLSVIUCB(env, functions=functions, n_agents=2, seed=0),
        env,
        episodes,
    )
    with proxy_to(deployment.start().url) as proxy:
        tokens = [deployment.cli("token", "add", site) for site in "ab"]
        sites = [fedgym.connect(proxy.url, tokens[m], seed=0, index=m, timeout=60) for m in (0, 1)]
        proxy.crossed.clear()
        play(sites, env, episodes)
    crossed = sum(len(sent) + len(received) for sent, received in proxy.crossed)
    assert sum(site.traffic.bytes for site in sites) == crossed
    assert team.traffic.bytes == pytest.approx(crossed, rel=0.1)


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
