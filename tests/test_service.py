import contextlib
import dataclasses
import json
import socket
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import httpx
import numpy as np
import pytest
import trustme
from deploying import TEAM, connect
from fastapi.testclient import TestClient
from helpers import clinic_table, make, play
from processes import started, wait_for

import fedgym
from fedgym import agents
from fedgym.agents.lsvi.statistics import Sums, Transitions
from fedgym.cli import main
from fedgym.service import wire
from fedgym.service.app import make_app
from fedgym.service.config import read_config
from fedgym.service.server import DurableServer

pytestmark = pytest.mark.slow  # they start processes


@pytest.mark.parametrize(
    ("name", "env_id", "arguments"),
    [
        ("AsyncNLinUCB", "fedgym/QuadraticBandit-v0", {"functions": "quadratic"}),
        ("AsyncNLinUCB", "fedgym/LogisticBandit-v0", {"functions": "logistic"}),
        ("AsyncNLinUCB", "fedgym/NeuralBandit-v0", {"functions": "neural"}),
        ("AsyncNLSVIUCB", "fedgym/RiverSwim-v0", {"functions": "tabular"}),
        ("AsyncNLSVIUCB", "CartPole-v1", {"functions": "kernel", "discount": 0.9}),
        ("FedLinUCB", "fedgym/LinearBandit-v0", {"alpha": 20}),
        ("AsyncNLSVIUCB", "CartPole-v1", {"functions": "neural", "discount": 0.9}),
        ("AsyncThompson", "fedgym/RiverSwim-v0", {"functions": "tabular"}),
        ("AsyncSquareCB", "fedgym/LinearBandit-v0", {}),
        ("Federation", "fedgym/LinearMDP-v0", {"exploration": "greedy", "download_on_join": False}),
        ("AsyncNLinUCB", "fedgym/DigitsBandit-v0", {"functions": "kernel"}),
    ],
)
def test_sites_act_as_the_team_in_one_process(deployment, name, env_id, arguments):
    arguments, env = arguments | {"n_agents": 2, "seed": 4}, gym.make(env_id)
    settings = arguments | {"agent": name, "env": env_id}
    lines = (f"{k} = {json.dumps(v)}" for k, v in (settings | {"share": "rows"}).items())
    deployment.file.write_text("\n".join(lines))
    deployment.start()
    sites = [deployment.connect(f"site {m}", seed=4, index=m) for m in range(2)]
    episodes = 12 if env_id == "CartPole-v1" else 300 if name == "FedLinUCB" else 40
    expected = play(getattr(agents, name)(env, **arguments), env, episodes)
    assert play(sites, env, episodes) == expected
    for site in sites:
        site.close()
    assert sum(deployment.samples().values()) == len(expected)


def test_sites_work_on_through_a_kill_and_the_model_survives(deployment):
    env, agent = make("LinearBandit"), deployment.start().connect("north")
    assert fedgym.run(agent, env, episodes=200, seed=0).messages[-1] > 0
    agent.sync()
    before = wire.pack(deployment.connect("before").learner.model)
    with socket.create_connection(("127.0.0.1", deployment.port)) as half_sent:
        head = f"Host: x\r\nAuthorization: Bearer {deployment.token}\r\nContent-Length: 999"
        half_sent.sendall(f"POST /v3/exchange HTTP/1.1\r\n{head}\r\n\r\nPK".encode())
        deployment.kill()
    assert fedgym.run(agent, env, episodes=300, seed=1).regret[-1] < 3
    with pytest.raises(ConnectionError, match="samples were not delivered"):
        agent.close()
    with agent.uploader.lock:  # which keeps its retries back
        deployment.start()
        assert wire.pack(deployment.connect("after").learner.model) == before
    wait_for(lambda: not agent.unsent)  # with no further call
    assert (deployment.samples()["north"], deployment.held()) == (500, 500)


def test_a_dropped_reply_is_not_counted_twice(deployment):
    agent, replies = deployment.start().connect("north"), []

    def drop_some(reply):
        replies.append(reply)
        if len(replies) in (1, 3):
            raise httpx.ReadError("dropped")

    agent.connection.http.event_hooks["response"] = [drop_some]
    for seed in range(3):
        play(agent, make("LinearBandit"), 20, seed)
        with contextlib.suppress(ConnectionError):
            agent.sync()
    agent.close()
    assert len(replies) > 3
    assert (deployment.samples(), deployment.held()) == ({"north": 60}, 60)


def test_unsent_data_survives_the_sites_own_crash(deployment, tmp_path):
    deployment.file.write_text('share = "rows"\nagent = "AsyncNLSVIUCB"\nenv = "LinearMDP"')
    token, state = deployment.start().cli("token", "add", "north"), tmp_path / "site"
    (tmp_path / "crash.py").write_text(
        "import os, sys, gymnasium, fedgym\n"
        "agent = fedgym.connect(*sys.argv[1:3], state=sys.argv[3], timeout=60, allow_rows=True)\n"
        "fedgym.run(agent, gymnasium.make('fedgym/LinearMDP-v0'), steps=203)\n"
        "os.kill(os.getpid(), 9)"
    )
    for _ in range(2):  # the second time, the server is away from the start
        with started("crash", deployment.url, token, state, cwd=tmp_path) as site:
            assert site.wait() == -9
        deployment.kill()
    deployment.start()
    with connect(deployment.url, token, state=state, timeout=60) as agent:
        assert agent.unsent > 203
    with pytest.raises(ValueError, match="another server or site"):
        deployment.connect("south", state=state)
    assert deployment.held() == 406


def test_many_sites_at_once_while_the_server_is_killed(deployment):
    deployment.file.write_text(TEAM + "alpha = 0")
    deployment.start()
    sites, stop = [deployment.connect(f"site {m}") for m in range(6)], threading.Event()

    def work(agent):
        env, rounds = make("LinearBandit"), 0
        while not stop.wait(0.002):
            rounds += len(play(agent, env, 1, None))
        agent.close()
        return rounds

    with ThreadPoolExecutor(6) as pool:
        counts = pool.map(work, sites)
        try:
            wait_for(lambda: min(deployment.samples().values()) > 10)
            deployment.kill()
            deployment.start()
        finally:
            stop.set()
    counts = list(counts)
    assert (list(deployment.samples().values()), deployment.held()) == (counts, sum(counts))


def test_only_known_sites_get_in(deployment):
    name = "x'); DROP TABLE sites; -- <b>é"
    agent = deployment.start().connect(name)
    for wrong in ("fg_wrong", "", "é\n"):
        with pytest.raises(PermissionError):
            connect(deployment.url, token=wrong)
    assert not any(deployment.token.encode() in p.read_bytes() for p in deployment.state.iterdir())
    assert httpx.post(f"{deployment.url}/v3/exchange").status_code == 401
    deployment.cli("token", "revoke", name)
    with pytest.raises(PermissionError, match="revoked"):
        play(agent, make("LinearBandit"), 1)
    assert (deployment.samples(), agent.unsent) == ({name: 0}, 1)


def test_tls(deployment, tmp_path):
    authority, pem, ca_file = trustme.CA(), tmp_path / "server.pem", tmp_path / "ca.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    authority.cert_pem.write_to_path(ca_file)
    deployment.start(
        "--tls-cert", pem, "--tls-key", pem
    ).url = f"https://127.0.0.1:{deployment.port}"
    with deployment.connect("north", ca_file=ca_file) as agent:
        play(agent, make("LinearBandit"), 5)
    assert deployment.samples() == {"north": 5}
    with pytest.raises(ConnectionError, match="CERTIFICATE"):
        deployment.connect("south")


@pytest.fixture
def in_process(deployment):
    server = DurableServer(read_config(deployment.file), deployment.state)
    headers = {"Authorization": f"Bearer {deployment.cli('token', 'add', 'north')}"}
    with TestClient(make_app(server, deployment.state), headers=headers) as http:

        def upload(data):
            message = {"id": "a", "server": server.id, "epoch": server.epoch, "data": data}
            return http.post("/v3/exchange", content=wire.encode(message))

        yield server, http, upload


ROW = Transitions.of(np.zeros(1, int), np.ones((1, 10)), np.zeros(1, int), np.ones(1))


def test_a_bad_upload_changes_nothing(deployment, in_process):
    server, http, upload = in_process
    before = server.server.latest
    for cause, data in {
        "shape (1, 10)": dataclasses.replace(ROW, played=np.ones((1, 9))),
        "reward must be finite": dataclasses.replace(ROW, reward=np.array([np.nan])),
        "action": dataclasses.replace(ROW, action=np.array([20])),
        "count": dataclasses.replace(ROW, count=np.array([-1.0])),
        "semidefinite": Sums(np.zeros(2), (-np.eye(10),), (np.zeros(10),), np.ones(1)),
        "must be Transitions": "text",
    }.items():
        reply = upload(data)
        assert (reply.status_code, cause in reply.json()["detail"]) == (422, True)
    assert "checksum" in http.post("/v3/exchange", content=b"\x80\x04N.").text
    assert http.post("/v3/exchange", content=bytes(server.limit + 1)).status_code == 413
    assert (server.server.latest, deployment.samples()) == (before, {"north": 0})
    assert upload(ROW).status_code == 200


def test_a_slow_refit_blocks_neither_status_nor_health(deployment, in_process):
    (server, http, upload), busy, release = in_process, threading.Event(), threading.Event()
    server.server.beta = lambda samples: busy.set() or float(release.wait(60))
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(upload, ROW)
        assert busy.wait(60)
        assert (http.get("/health").status_code, deployment.samples()) == (200, {"north": 0})
        assert not reply.done()
        release.set()
    assert deployment.samples() == {"north": 1}


def test_a_backlog_past_the_limit_goes_in_pieces():
    rows = ROW[np.zeros(1000, int)]
    pieces = list(fedgym.agents.FedLinUCB(make("LinearBandit")).upload_rules.pieces(rows, 20_000))
    assert sum(piece.n_samples for piece in pieces) == 1000
    assert max(len(wire.encode(piece)) for piece in pieces) < 20_000


def test_a_task_stands_in_for_an_env(deployment):
    deployment.file.write_text('agent = "FedLinUCB"\n[task]\nn_actions = 2\nn_features = 3')
    with deployment.start().connect("north") as agent:
        agent.observe([1, 2, 3], 1, 5.0, None, True, False)
        assert agent.predict([1, 2, 3])[0] == 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (TEAM.replace("AsyncNLinUCB", "DisLinUCB"), "cannot be served"),
        (TEAM + 'functions = "finite"', "functions must be one of"),
        (TEAM + "alhpa = 1", "'alhpa'"),
        (TEAM + "alpha = -1", "alpha must be"),
        ('agent = "FedLinUCB"', "either env"),
        (TEAM + "[args]\nalpha = 1", "unknown key 'args'"),
        (TEAM + "[privacy]\nepsilon = 1\ndelat = 0.1", "unknown field `delat`.*privacy"),
        (TEAM + "[privacy]\ndelta = 0.1", "missing required field `epsilon`"),
        (TEAM + "reward_limits = [0]", "length 2.*reward_limits"),
        ('agent = "FedLinUCB"\n[task]\nn_actions = "2"', "`int`, got `str`.*task.n_actions"),
        ('agent = "FedLinUCB"\n[task]\nn_actions = 2', "exactly one of"),
        (TEAM.replace("LinearB", "QuadraticB"), "different task"),
        (TEAM + 'functions = "kernel"', "different task"),
    ],
)
def test_what_cannot_be_served_is_refused_at_the_start(deployment, text, cause):
    DurableServer(read_config(deployment.file), deployment.state).close()
    deployment.file.write_text(text)
    with pytest.raises(ValueError, match=cause):
        DurableServer(read_config(deployment.file), deployment.state)


def test_a_folder_in_use_or_of_a_newer_format_is_refused(deployment):
    with pytest.raises(ValueError, match="in use"):
        DurableServer(read_config(deployment.start().file), deployment.state)
    deployment.kill()
    sqlite3.connect(deployment.state / "server.sqlite").execute("PRAGMA user_version = 99")
    with pytest.raises(ValueError, match="version 99, newer"):
        DurableServer(read_config(deployment.file), deployment.state)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda t: t.drop(columns="dose"), r"columns, the file lacks \['dose'\] and adds \[\]"),
        (lambda t: t.assign(dose=t["dose"] + 1), "its mean of column 'dose' is [^,]*, and the"),
        (lambda t: t.replace({"outcome": {"NA": "worse"}}), r"label, the file lacks \['NA'\]"),
    ],
)
def test_a_schema_that_differs_is_refused_with_the_difference(deployment, change, cause):
    path, table = deployment.file.with_name("schema.json"), clinic_table()
    deployment.file.write_text('agent = "Federation"\nschema = "schema.json"\nshare = "rows"')
    fedgym.Schema.from_table(table, "outcome", site="site").save(path)
    DurableServer(read_config(deployment.file), deployment.state).close()
    fedgym.Schema.from_table(change(table), "outcome", site="site").save(path)
    with pytest.raises(ValueError, match=cause):
        DurableServer(read_config(deployment.file), deployment.state)


@pytest.mark.parametrize("route", ["GET /v1/team", "POST /v1/exchange", "POST /v2/parts/a/0/9"])
def test_a_site_of_an_older_release_is_told_to_upgrade(in_process, route):
    reply = in_process[1].request(*route.split())
    assert (reply.status_code, "upgrade fedgym" in reply.text) == (401, True)


def test_every_flipped_bit_fails_the_checksum():
    message = wire.encode(ROW)
    for bit in range(8 * len(message)):
        with pytest.raises(wire.Damaged):
            wire.decode((int.from_bytes(message) ^ 1 << bit).to_bytes(len(message)))


@pytest.mark.parametrize("host", ["0.0.0.0", "", "::", "192.0.2.1", "127.0.0.1.example.invalid"])
def test_serve_beyond_loopback_needs_tls(deployment, monkeypatch, capsys, host):
    served = []
    monkeypatch.setattr("fedgym.service.app.serve", lambda *given: served.append(given))
    command = ["serve", str(deployment.file), "--state", str(deployment.state), "--host", host]
    assert (main(command), served) == (2, [])
    assert "in the clear" in capsys.readouterr().err
    assert (main([*command, "--tls-proxy"]), len(served)) == (0, 1)


@pytest.mark.parametrize(
    "url", ["http://192.0.2.1", "HTTP://example.invalid", "http://localhost@example.invalid"]
)
def test_connect_beyond_loopback_needs_tls(monkeypatch, url):
    def no_network(*_, **__):
        raise httpx.ConnectError("the request got this far")

    monkeypatch.setattr(httpx.Client, "send", no_network)
    with pytest.raises(ValueError, match="in the clear"):
        connect(url, "fg_token")
    for allowed, options in (
        (url, {"tls_proxy": True}),
        ("http://[::1]", {}),
        ("http://localhost", {}),
    ):
        with pytest.raises(ConnectionError, match="got this far"):
            connect(allowed, "fg_token", **options)


def test_no_statement_needs_sqlite_3_35(deployment, tmp_path, monkeypatch):
    def traced(*given, connect=sqlite3.connect, **options):
        (connection := connect(*given, **options)).set_trace_callback(statements.append)
        return connection

    statements = []
    monkeypatch.setattr(sqlite3, "connect", traced)
    with contextlib.closing(
        DurableServer(read_config(deployment.file), deployment.state)
    ) as server:
        server.database.add_token("south")
        server.exchange(
            "south", {"id": "a", "server": server.id, "epoch": server.epoch, "data": ROW}
        )
    with deployment.start().connect("north", state=tmp_path / "north") as site:
        site.reward(site.decide(make("LinearBandit").reset()[0]).id, 1)
    deployment.cli("forget", "north")
    assert deployment.samples() == {"north": 0, "south": 1}
    assert not [each for each in statements if "RETURNING" in each or "DROP COLUMN" in each]
