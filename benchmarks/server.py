"""200 agents against a real server on loopback, and then its restart with a million samples."""

import contextlib
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
from measure import make

import fedgym
from fedgym.service.database import Database

AGENTS, SAMPLES = 200, 10**6


@contextlib.contextmanager
def server(folder):
    """Yields its URL, and the seconds until it answered. It ends with `kill -9`."""
    command = [sys.executable, "-m", "fedgym", "serve", "team.toml", "--state", ".", "--port", "0"]
    start = time.perf_counter()
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().split()[-1]
            httpx.get(f"{url}/health").raise_for_status()
            yield url, time.perf_counter() - start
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


def load(url, tokens, rounds, at_once):
    agents = [fedgym.connect(url, token, timeout=60) for token in tokens]
    start = time.perf_counter()
    with ThreadPoolExecutor(at_once) as pool:
        waits = np.concatenate(list(pool.map(site, agents, [rounds] * len(agents))))
    rate = len(waits) / (time.perf_counter() - start)
    for agent in agents:
        agent.close()
    median, tail = 1000 * np.quantile(waits, [0.5, 0.99])
    return f"{rate:,.0f} exchanges a second; wait {median:.0f} ms, 99th percentile {tail:.0f} ms"


def main(folder):
    team = 'agent = "AsyncNLinUCB"\nenv = "LinearBandit"\n'
    database = Database(folder)
    tokens = [database.add_token(f"site {number}") for number in range(AGENTS)]
    (folder / "team.toml").write_text(team + "alpha = 0")
    with server(folder) as (url, empty):
        print("One agent that talks every round:", load(url, tokens[:1], 1000, 1))
        print(f"{AGENTS} such agents at once:", load(url, tokens, 20, AGENTS))
    (folder / "team.toml").write_text(team + f"n_agents = {AGENTS}")
    with server(folder) as (url, _):
        rounds = (SAMPLES - database.status()["samples"]) // AGENTS
        load(url, tokens, rounds, 1)
    with server(folder) as (_, full):
        status = database.status()
        print(
            f"Restart with {status['samples']:,} samples in {status['uploads']:,} uploads: "
            f"{full:.1f} s, {full / empty:.1f} times an empty start"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
