"""A real server on loopback: under load, hung, and killed."""

import contextlib
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import soak
from measure import QUICK, make, run_chosen, sized

import fedgym
from fedgym.service.database import Database

AGENTS, SAMPLES = sized(300), sized(10**5, 500)
TEAM = 'agent = "AsyncNLinUCB"\nenv = "LinearBandit"\nalpha = 0\nshare = "rows"'


@contextlib.contextmanager
def server(folder):
    """Yields its URL, the seconds until it answered, and its process. It ends with `kill -9`."""
    command = [sys.executable, "-m", "fedgym", "serve", "team.toml", "--state", ".", "--port", "0"]
    start = time.perf_counter()
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().split()[-1]
            httpx.get(f"{url}/health").raise_for_status()
            yield url, time.perf_counter() - start, process
        finally:
            process.kill()


def site(agent, rounds):
    """The seconds that each `observe` with an exchange took."""
    env, waits = make("LinearBandit"), []
    for _ in range(rounds):
        obs, _ = env.reset()
        action = agent.act(obs)
        reward, exchanges = env.step(action)[1], agent.traffic.exchanges
        start = time.perf_counter()
        agent.observe(obs, action, reward, obs, True, False)
        if agent.traffic.exchanges > exchanges:
            waits.append(time.perf_counter() - start)
    return waits


def exchanges(url, tokens, rounds, at_once):
    options = {"allow_rows": True, "timeout": 60, "refresh": None}
    agents = [fedgym.connect(url, token, **options) for token in tokens]
    start = time.perf_counter()
    with ThreadPoolExecutor(at_once) as pool:
        waits = np.concatenate(list(pool.map(site, agents, [rounds] * len(agents))))
    rate = len(waits) / (time.perf_counter() - start)
    for agent in agents:
        agent.close()
    median, tail = 1000 * np.quantile(waits, [0.5, 0.99])
    return f"{rate:,.0f} exchanges a second; wait {median:.0f} ms, 99th percentile {tail:.0f} ms"


def decide_with_the_server_hung(url, token, process):
    """The 99th percentile of `decide`, as a ratio to that with the server up."""
    agent = fedgym.connect(url, token, allow_rows=True, background=True)
    env = make("LinearBandit")
    tails = []
    for state in (signal.SIGCONT, signal.SIGSTOP):
        process.send_signal(state)
        waits = []
        for _ in range(sized(2000)):
            obs, start = env.reset()[0], time.perf_counter()
            decision = agent.decide(obs)
            waits.append(time.perf_counter() - start)
            agent.reward(decision.id, env.step(decision.action)[1])
        tails.append(np.quantile(waits, 0.99))
    process.send_signal(signal.SIGCONT)
    agent.close()
    return tails[1] / tails[0]


def fill(url, tokens, samples):
    """In logs of 100 rows, which is quicker than playing each."""
    env = make("LinearBandit")
    with fedgym.connect(url, tokens[0], allow_rows=True, timeout=60) as agent:
        for _ in range(0, samples, 100):
            agent.fit(fedgym.record(fedgym.agents.RandomAgent(env), env, episodes=100))


def measure(folder):
    database = Database(folder)
    tokens = [database.add_token(f"site {number}") for number in range(AGENTS)]
    (folder / "team.toml").write_text(TEAM)
    with server(folder) as (url, empty, process):
        print("One site that talks every round:", exchanges(url, tokens[:1], sized(500), 1))
        print(f"{AGENTS:,} such sites at once:", exchanges(url, tokens, 3, AGENTS))
        print(f"It holds {database.status()['samples']:,} samples of {sized(500) + 3 * AGENTS:,}")
        ratio = decide_with_the_server_hung(url, tokens[0], process)
        print(f"The 99th percentile of decide, with the server hung ÷ up: {ratio:.2f}", flush=True)
        fill(url, tokens, SAMPLES - database.status()["samples"])
    with server(folder) as (_, full, _):
        status = database.status()
        print(
            f"Restart with {status['samples']:,} samples in {status['uploads']:,} uploads: "
            f"{full:.1f} s, {full / empty:.1f} times an empty start"
        )


def load():
    """Sites that send a row every round; then a hung server, and a restart with 10⁵ samples"""
    with tempfile.TemporaryDirectory() as folder:
        measure(Path(folder))


def kills():
    """Rewards reported and held, while the server and two sites are killed for two minutes"""
    soak.main(0 if QUICK else 120)


if __name__ == "__main__":
    run_chosen(load, kills)
