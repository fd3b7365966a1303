"""Operating a server: watching it, stopping it, and erasing from it."""

import contextlib
import json
import resource
import shutil
import socket
import sqlite3
import time
from datetime import UTC, datetime

import httpx
import numpy as np
import pytest
from deploying import connect, proxy_to
from filelock import FileLock, Timeout
from helpers import make, play
from prometheus_client.parser import text_string_to_metric_families

from fedgym.agents.lsvi.statistics import Transitions
from fedgym.service import wire
from fedgym.service.config import read_config
from fedgym.service.server import DurableServer

pytestmark = pytest.mark.slow  # they start processes

TASK = """share = "rows"
agent = "AsyncNLinUCB"
seed = 0
functions = "{}"
[task]
n_actions = 2
n_features = 3"""
MARK = 12.3456789012  # a reward that can be found in a file


def upload(server, site, name, scale=1.0):
    rng = np.random.default_rng(name)
    columns = rng.normal(size=(40, 3)), rng.integers(2, size=40), scale * rng.random(40)
    data = Transitions.of(np.zeros(40, int), *columns)
    server.catch_up()
    message = {"id": str(name), "server": server.id, "epoch": server.epoch, "data": data}
    return wire.pack(server.exchange(site, message)["delta"])


def opened(deployment, state):
    deployment.state = state
    for site in ("a", "b", "c"):
        deployment.cli("token", "add", site)
    return contextlib.closing(DurableServer(read_config(deployment.file), state))


@pytest.mark.parametrize("functions", ["linear", "kernel", "neural"])
def test_after_forget_the_model_is_one_that_never_had_the_uploads(deployment, tmp_path, functions):
    deployment.file.write_text(TASK.format(functions))
    with opened(deployment, tmp_path / "clean") as clean:
        expected = [upload(clean, site, name) for name, site in enumerate("abac")][-1]
    with opened(deployment, tmp_path / "spoilt") as server:
        upload(server, "a", 0), upload(server, "b", 1)
        time.sleep(0.01)
        since = datetime.now(UTC).isoformat()
        upload(server, "b", 9, scale=1e6), upload(server, "a", 2)
        assert "b is far from the other sites" in deployment.cli("status")
        assert "Erased 40 samples" in deployment.cli("forget", "b", "--since", since)
        upload(server, "b", 9, scale=1e6)  # a retry
        assert upload(server, "c", 3) == expected
    assert deployment.samples() == {"a": 80, "b": 40, "c": 40}
    assert "far from" not in deployment.cli("status")


def test_forget_reaches_the_disk_and_the_sites_of_a_running_server(deployment):
    def on_disk():
        return any(np.float64(MARK).tobytes() in p.read_bytes() for p in deployment.state.iterdir())

    deployment.file.write_text(TASK.format("linear"))
    good, bad = deployment.start().connect("good"), deployment.connect("bad")
    for site, action, reward in ((good, 0, 1), (good, 1, 0), (bad, 1, MARK)):
        site.observe([1, 2, 3], action, reward, None, True, False)
    good.sync()
    assert (good.predict([1, 2, 3])[0], on_disk()) == (1, True)
    deployment.cli("forget", "bad")
    good.sync()
    assert (good.predict([1, 2, 3])[0], on_disk()) == (0, False)


def test_a_rebuild_that_fails_leaves_the_erasure_to_be_done(deployment, tmp_path, monkeypatch):
    def out_of_memory(*_):
        raise MemoryError

    deployment.file.write_text(TASK.format("linear"))
    with opened(deployment, tmp_path / "state") as server:
        upload(server, "a", 0), upload(server, "b", 1)
        deployment.cli("forget", "b")
        with monkeypatch.context() as patched:
            patched.setattr(type(server.server), "add", out_of_memory)
            with pytest.raises(MemoryError):
                server.catch_up()
        server.catch_up()
        assert server.server.samples == 40


def test_metrics_health_and_a_clean_stop(deployment, tmp_path):
    name, env = 'x"} 1\\ é', make("LinearBandit")
    with deployment.start().connect(name) as site, httpx.Client(base_url=deployment.url) as http:
        play(site, env, 20)
        site.sync()
        assert http.get("/metrics").status_code == 401
        text = http.get("/metrics", headers={"Authorization": f"Bearer {deployment.token}"}).text
        found = {each.name: each.samples[0] for each in text_string_to_metric_families(text)}
        assert found["fedgym_site_samples"][1:3] == ({"site": name}, 20)
        status = json.loads(deployment.cli("status", "--json"))["sites"][name]
        assert found["fedgym_site_mean_reward"].value == status["mean_reward"] > 0

        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.prlimit(deployment.process.pid, resource.RLIMIT_FSIZE, (1, limits[1]))
        play(site, env, 1)
        with pytest.raises(ConnectionError, match="cannot be stored"):
            site.sync()
        assert http.get("/health").status_code == 503
        resource.prlimit(deployment.process.pid, resource.RLIMIT_FSIZE, limits)
        site.sync()
        assert http.get("/health").status_code == 200

    with socket.create_connection(("127.0.0.1", deployment.port)) as half_sent:
        head = f"Host: x\r\nAuthorization: Bearer {deployment.token}\r\nContent-Length: 999"
        half_sent.sendall(f"POST /v3/exchange HTTP/1.1\r\n{head}\r\n\r\nPK".encode())
        deployment.process.terminate()
        deployment.process.wait(60)
    (alone := tmp_path / "alone").mkdir()
    shutil.copy(deployment.state / "server.sqlite", alone)
    deployment.state = alone
    assert deployment.held() == 21


def teach(site, rows):
    for x in np.random.default_rng(rows).normal(size=(rows, 3)):
        site.observe(x, int(x[0] > 0), float(x[1] > 0), None, True, False)
    site.sync()


@pytest.mark.parametrize("way", ["backup", "copy of the folder", "copy of the file, in place"])
def test_a_restored_folder_honours_only_confirmed_tokens(deployment, tmp_path, way):
    good, bad = deployment.cli("token", "add", "good", "bad").split()
    if way == "backup":
        deployment.cli("backup", str(tmp_path / "backup"))
    else:
        shutil.copytree(deployment.state, tmp_path / "backup")
    deployment.start().cli("token", "revoke", "bad")
    assert connect(deployment.url, good).close() == 0
    if way.endswith("in place"):
        deployment.process.terminate()
        deployment.process.wait()
        shutil.copy(tmp_path / "backup/server.sqlite", deployment.state)
        deployment.start()
    else:
        deployment.restore(tmp_path / "backup")
    assert deployment.cli("status").count("(unconfirmed)") == 2
    with pytest.raises(PermissionError, match="fedgym token confirm"):
        connect(deployment.url, good)
    deployment.cli("token", "confirm", "good")
    assert connect(deployment.url, good).close() == 0
    with pytest.raises(PermissionError):
        connect(deployment.url, bad)


@pytest.mark.parametrize("running", [True, False])
def test_after_a_restore_a_site_sends_the_same_uploads_again(deployment, tmp_path, running):
    def noisy_sums():
        data = (wire.decode(sent).get("data") for sent, _ in proxy.crossed if sent)
        return {wire.pack(each) for each in data if each}

    promise = "\nhorizon = 1\ninput_norm = 2\nreward_limits = [0, 1]\n[privacy]\nepsilon = 4"
    deployment.file.write_text(
        TASK.format("linear").replace("AsyncNLinUCB", "Federation").replace("rows", "sums")
        + promise
    )
    token = deployment.start().cli("token", "add", "north")
    with proxy_to(deployment.url) as proxy:
        state = None if running else tmp_path / "north"
        site = connect(proxy.url, token, state=state, timeout=60)
        teach(site, 10)
        deployment.cli("backup", str(tmp_path / "backup"))
        proxy.crossed.clear()
        teach(site, 60)
        first = noisy_sums()
        if not running:
            site.close()
        deployment.restore(tmp_path / "backup", confirm=["north"])
        assert deployment.samples() == {"north": 10}
        proxy.crossed.clear()
        if not running:
            site = connect(proxy.url, token, state=state, timeout=60)
        site.close()
        assert (noisy_sums(), len(first)) == (first, 2)
    assert (deployment.samples(), deployment.held()) == ({"north": 70}, 70)


@pytest.mark.parametrize("site_was_told", [True, False])
def test_a_restore_brings_back_nothing_that_was_erased(deployment, tmp_path, site_was_told):
    deployment.file.write_text(TASK.format("linear"))
    with deployment.start().connect("north", state=tmp_path / "north") as site:
        teach(site, 3)
        since = datetime.now(UTC).isoformat()
        teach(site, 10)
        deployment.cli("backup", str(tmp_path / "backup"))
        teach(site, 20)
        if site_was_told:
            deployment.cli("forget", "north", "--since", since)
            teach(site, 40)
    deployment.restore(tmp_path / "backup", confirm=["north"])
    if not site_was_told:
        deployment.cli("forget", "north", "--since", since)
    connect(deployment.url, deployment.token, state=tmp_path / "north", timeout=60).close()
    expected = 43 if site_was_told else 3
    assert (deployment.samples(), deployment.held()) == ({"north": expected}, expected)


def test_every_write_and_checkpoint_keeps_the_others_out(deployment, tmp_path, monkeypatch):
    def note(statement):
        if statement.startswith(("BEGIN", "COMMIT", "VACUUM", "PRAGMA wal_checkpoint")):
            with contextlib.suppress(Timeout), FileLock(deployment.state / "write.lock", timeout=0):
                unguarded.append(statement)
            seen.append(statement)

    def traced(*given, connect=sqlite3.connect, **options):
        (connection := connect(*given, **options)).set_trace_callback(note)
        return connection

    seen, unguarded = [], []
    monkeypatch.setattr(sqlite3, "connect", traced)
    deployment.file.write_text(TASK.format("linear"))
    with opened(deployment, tmp_path / "state") as server:
        upload(server, "a", 0)
        deployment.cli("forget", "a")
    assert ("PRAGMA wal_checkpoint(TRUNCATE)" in seen, unguarded) == (True, [])


@pytest.mark.parametrize("share", ["rows", "sums"])
def test_a_sites_folder_may_move_but_an_old_copy_is_refused(deployment, tmp_path, share):
    deployment.file.write_text(f'agent = "Federation"\nenv = "LinearBandit"\nshare = "{share}"')
    env, (first, old, moved) = make("LinearBandit"), (tmp_path / name for name in "abc")
    site = deployment.start().connect("north", state=first)
    play(site, env, 15)
    site.release()
    shutil.copytree(first, old)
    shutil.move(first, moved)
    with connect(deployment.url, deployment.token, state=moved) as site:
        play(site, env, 40)
        stayed = site.close()
    with pytest.raises(ValueError, match="old copy"):
        connect(deployment.url, deployment.token, state=old)
    assert deployment.samples()["north"] + stayed == 55
