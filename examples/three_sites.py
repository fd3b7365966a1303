"""A server and three sites, here all on one machine. Needs the extra `server`."""

import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium as gym

import fedgym

FEDGYM = [sys.executable, "-m", "fedgym"]


def site(url, name, state):
    token = subprocess.check_output([*FEDGYM, "token", "add", name, "--state", state], text=True)
    env = gym.make("fedgym/QuadraticBandit-v0", dim=4)
    with fedgym.connect(url, token=token, state=state.with_name(name)) as agent:
        return f"{name}: {fedgym.run(agent, env, episodes=1000)}"


with tempfile.TemporaryDirectory() as folder:
    state, team = Path(folder, "server"), Path(__file__).with_name("team.toml")
    serve = [*FEDGYM, "serve", team, "--state", state, "--port", "0"]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().split()[-1]
            with ThreadPoolExecutor() as pool:
                lines = pool.map(lambda name: site(url, name, state), ["north", "south", "west"])
                print(*lines, sep="\n", flush=True)
            subprocess.run([*FEDGYM, "status", "--state", state], check=True)
        finally:
            server.terminate()
