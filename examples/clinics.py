"""Three web services, each with only its own CSV, learn together. Needs the extra `server`."""

import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, chdir
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import numpy as np
import pandas as pd

import fedgym

CLINICS, PATIENTS = ("north", "south", "west"), 120
TEAM = 'agent = "Federation"\nschema = "schema.json"\nn_agents = 3\nreward_limits = [0, 1]'


def clinic(name, url, token):
    """All that a site runs."""

    class Service(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if self.path == "/decide":
                answer = site.decide(body)._asdict()
            else:
                answer = site.reward(body["id"], body["reward"])
            self.send_response_only(200)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

    with fedgym.connect(url, token, state=name, background=True) as site:
        web = ThreadingHTTPServer(("127.0.0.1", 0), Service)
        print(f"http://127.0.0.1:{web.server_port}", flush=True)
        ThreadPoolExecutor().submit(web.serve_forever)
        sys.stdin.read()  # until it is told to stop
        web.shutdown()


def patients(rng):
    """Made up: heavy patients need the high dose, and so do many on one drug."""
    table = pd.DataFrame({"weight": rng.normal(75, 15, PATIENTS).round(1)})
    table["drug"] = rng.choice(["none", "statin", "inducer"], PATIENTS)
    need = table["weight"] + 20 * (table["drug"] == "inducer") + rng.normal(0, 8, PATIENTS)
    return table.assign(dose=np.where(need > 82, "high", "low"))


def visit(name, url):
    """A clinic's patients come, and each outcome is known some visits later."""
    rng, waiting, mistakes = np.random.default_rng(0), [], 0
    with httpx.Client(base_url=url, trust_env=False, timeout=60) as web:
        rows = pd.read_csv(f"{name}.csv").to_dict("records")
        while rows or waiting:
            if rows:
                needed = (row := rows.pop()).pop("dose")
                decision = web.post("/decide", json=row).json()
                waiting.append({"id": decision["id"], "reward": decision["label"] == needed})
                mistakes += decision["label"] != needed
            if len(waiting) > 2 or not rows:
                web.post("/reward", json=waiting.pop(rng.integers(len(waiting))))
    return mistakes


def main(stack):
    def start(*arguments):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        return stack.enter_context(subprocess.Popen([sys.executable, *arguments], **pipes))

    def command(line):
        return start("-m", "fedgym", *line.split()).communicate()[0]

    rng = np.random.default_rng(0)
    for name in CLINICS:
        patients(rng).to_csv(f"{name}.csv", index=False)
    own = [fedgym.Schema.from_table(f"{name}.csv", label="dose") for name in CLINICS]
    fedgym.Schema.merge(own).save("schema.json")
    Path("team.toml").write_text(TEAM)

    server = start("-m", "fedgym", "serve", "team.toml", "--state", "state", "--port", "0")
    stack.callback(server.terminate)
    url = server.stdout.readline().split()[-1]
    sites = [start(__file__, n, url, command(f"token add {n} --state state")) for n in CLINICS]
    urls = [site.stdout.readline().strip() for site in sites]
    live = sum(ThreadPoolExecutor().map(visit, CLINICS, urls))
    for site in sites:
        site.communicate()
    print(command("status --state state"))

    joined = pd.concat(pd.read_csv(f"{name}.csv").assign(clinic=name) for name in CLINICS)
    env = "DatasetBandit", {"data": joined, "label": "dose", "site": "clinic"}
    pooled = fedgym.compare(env, "Federation", workers=1).table["regret"][0]
    print(f"mistakes: {live} live, and {pooled:.0f} in `compare` on the joined table")


if __name__ == "__main__" and sys.argv[1:]:
    clinic(*sys.argv[1:])
elif __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder), ExitStack() as processes:
        main(processes)
