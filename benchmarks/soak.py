"""Sites of eight threads, with the server and the sites killed at random.

    python benchmarks/soak.py [SECONDS]

Every decision is noted in a file before its reward is reported, and reported again after a crash.
So the server must end with exactly one sample for each.
"""

import contextlib
import os
import random
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fedgym
from fedgym.service.database import Database

SITES, THREADS = ("north", "south"), 8
TEAM = """
agent = "Federation"
share = "rows"
alpha = 0.01
[task]
n_actions = 2
n_features = 2
horizon = 1
"""


def site(name, url, token, last):
    options = {"allow_rows": True, "background": True, "timeout": 60}
    with fedgym.connect(url, token, state=name, **options) as agent:
        noted = os.open(f"{name}.ids", os.O_CREAT | os.O_APPEND | os.O_WRONLY)
        for key in Path(f"{name}.ids").read_text().split():
            with contextlib.suppress(ValueError):  # it already has its reward
                agent.reward(key, 1)
        print("ready", flush=True)

        def work(_):
            while last != "last":
                key = agent.decide([random.random(), random.random()]).id
                os.write(noted, f"{key}\n".encode())
                time.sleep(random.random() / 50)
                agent.reward(key, random.random())

        list(ThreadPoolExecutor(THREADS).map(work, range(THREADS)))


def soak(seconds):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    Path("team.toml").write_text(TEAM)
    database = Database(Path("state"))
    commands = {
        "server": ["-m", "fedgym", "serve", "team.toml", "--state", "state", "--port", port]
    }
    for name in SITES:
        commands[name] = [__file__, name, f"http://127.0.0.1:{port}", database.add_token(name)]

    def start(name, *more):
        arguments = [sys.executable, *commands[name], *([] if name == "server" else more or ["on"])]
        running[name] = subprocess.Popen(
            arguments, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        assert running[name].stdout.readline(), f"{name} did not start"

    def kill(name):
        running[name].kill()
        running.pop(name).communicate()

    running, kills, end = {}, 0, time.monotonic() + seconds
    try:
        for name in commands:
            start(name)
        while time.monotonic() < end or not kills:
            for name in random.sample(list(commands), len(commands)):
                time.sleep(random.random() / 2)
                kill(name)
                start(name)
                kills += 1
        for name in SITES:
            kill(name)
            start(name, "last")
            assert running[name].wait() == 0
    finally:
        for name in list(running):
            kill(name)
    reported = sum(len(Path(f"{name}.ids").read_text().split()) for name in SITES)
    print(f"{kills} kills: {reported} rewards reported, {database.status()['samples']} held")


def main(seconds):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        soak(seconds)


if __name__ == "__main__" and len(sys.argv) > 2:
    site(*sys.argv[1:])
elif __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 600)
