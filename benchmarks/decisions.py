"""The decision service on loopback, beside Vowpal Wabbit: `pip install vowpalwabbit`.

`requests` needs `wrk` on the path.
"""

import contextlib
import itertools
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import psutil
from measure import Missing, make, run_chosen, seeds, sized

import fedgym

FEDGYM = [sys.executable, "-m", "fedgym"]
SITES, K = 5, 3
EMPTY_ROUTE = """
import fastapi, uvicorn
from fedgym.service.app import listening
app = fastapi.FastAPI()
@app.post("/decide")
async def decide():
    return {}
with listening("127.0.0.1", 0, False) as listener:
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
"""
warnings.filterwarnings("ignore", ".*stayed at the site")


@contextlib.contextmanager
def url_of(*command, **options):
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process.stdout.readline().split()[-1]
        finally:
            process.terminate()


@contextlib.contextmanager
def served(schema, share, n=1):
    """The server's URL, n tokens, and a folder."""
    with tempfile.TemporaryDirectory() as folder:
        schema.save(Path(folder, "schema.json"))
        Path(folder, "team.toml").write_text(
            f'agent = "Federation"\nschema = "schema.json"\nshare = "{share}"'
        )
        names, state = map(str, range(n)), ["--state", f"{folder}/server"]
        tokens = subprocess.check_output(
            [*FEDGYM, "token", "add", *names, *state], text=True
        ).split()
        serve = *FEDGYM, "serve", f"{folder}/team.toml", *state, "--port", "0"
        with url_of(*serve, stderr=subprocess.DEVNULL) as url:
            yield url, tokens, Path(folder)


def shop(seed, n, **options):
    """For each request: the context, the items, and their click rates and clicks by id."""
    env = make("RecommenderBandit", instance_seed=seed, **options).unwrapped
    rng = np.random.default_rng(seed)
    for number in range(n):
        info, rates = env.reset(seed=None if number else seed)[1], env.click_rates()
        yield (
            info["context"],
            info["items"],
            rates,
            {name: rng.random() < rate for name, rate in rates.items()},
        )


def ours(share, seed, zeros=True, **options):
    """The expected clicks for each item shown."""
    schema, found = make("RecommenderBandit").unwrapped.schema, []
    with served(schema, share, SITES) as (url, tokens, _), contextlib.ExitStack() as stack:
        sites = [
            stack.enter_context(fedgym.connect(url, token, allow_rows=True, seed=seed, timeout=60))
            for token in tokens
        ]
        for site, (context, items, rates, clicks) in zip(
            itertools.cycle(sites), shop(seed, sized(6000), **options)
        ):
            ranking = site.rank(context, items, K)
            for item in ranking.items:
                found.append(rates[item])
                if zeros or clicks[item]:
                    site.reward(ranking.id, clicks[item], item)
    return np.mean(found)


def as_text(context, items):
    shared = f"shared |U age:{(context['age'] - 54) / 21:.3f} {context['segment']}"
    line = "|A {genre} price:{scaled:.3f} |I {name}"
    return [shared] + [
        line.format(**each, scaled=each["price"] / 29 - 1.73, name=each["id"].replace(" ", ""))
        for each in items
    ]


def theirs(settings, weighs, seed):
    """One learner with all the data. It draws each item from those that are left."""
    import vowpalwabbit

    model = vowpalwabbit.Workspace(f"--cb_explore_adf --quiet {settings}")
    rng, found = np.random.default_rng(seed), []
    for context, items, rates, clicks in shop(seed, sized(6000)):
        lines, left = as_text(context, items), list(range(len(items)))
        shown = []
        for _ in range(K):
            chances = np.array(model.predict([lines[0], *(lines[1 + at] for at in left)]), float)
            pick = rng.choice(len(left), p=chances / chances.sum())
            shown.append((left.pop(pick), chances[pick]))
        for at, chance in shown:
            found.append(rates[name := items[at]["id"]])
            label = f"0:{-int(clicks[name])}:{chance if weighs else 1} "
            model.learn([lines[0], label + lines[1 + at]])
    return np.mean(found)


def recommender():
    """Clicks for each item shown, in 6,000 requests at 5 sites that show the top 3 of 5 to 40"""
    grid = itertools.product(
        ("--epsilon 0.01", "--epsilon 0.05", "--squarecb --gamma_scale 1000"),
        ("-l 0.03", "-l 0.1", "-l 0.3"),
        ("-q UA", "-q UA -q UI"),
    )
    ways = list(itertools.product(map(" ".join, grid), (False, True)))[: sized(36, 1)]
    tuned = max(ways, key=lambda way: theirs(*way, 100))
    best, random = np.mean(
        [
            (np.mean(sorted(r.values())[-K:]), np.mean([*r.values()]))
            for s in seeds(3)
            for *_, r, _ in shop(s, sized(2000))
        ],
        axis=0,
    )
    print(f"  the best {best:.4f}, random {random:.4f}", flush=True)
    print(
        f"  Vowpal Wabbit, {tuned}: {np.mean([theirs(*tuned, seed) for seed in seeds(3)]):.4f}",
        flush=True,
    )
    for share in ("rows", "sums"):
        print(f"  {share}: {np.mean([ours(share, seed) for seed in seeds(3)]):.4f}", flush=True)


def clicks():
    """The recommender's click rate with sums, where only clicks are reported"""
    print(f"  {np.mean([ours('sums', seed, zeros=False) for seed in seeds(3)]):.4f}")


def speed():
    """Milliseconds to rank 100 candidates, after 500 requests: ours with its journal, and theirs"""
    import vowpalwabbit

    model = vowpalwabbit.Workspace("--cb_explore_adf --quiet -q UA -q UI")
    with served(make("RecommenderBandit").unwrapped.schema, "sums") as (url, (token,), folder):
        site, times = fedgym.connect(url, token, state=folder / "site"), []
        for context, items, _, paid in shop(0, sized(700), min_items=100, max_items=100):
            start = time.perf_counter()
            ranking = site.rank(context, items, K)
            middle = time.perf_counter()
            model.predict(as_text(context, items))
            times.append((middle - start, time.perf_counter() - middle))
            for item in ranking.items:
                site.reward(ranking.id, paid[item], item)
        site.close()
    own, other = 1000 * np.median(times[-200:], axis=0)
    print(f"  {own:.2f}, {other:.2f}: {own / other:.1f} times")


def requests():
    """Requests a second to /decide, and to an empty FastAPI route"""
    if not shutil.which("wrk"):
        raise Missing("it needs `wrk` on the path")
    schema = fedgym.Schema.declare({"age": (18, 90), "plan": "category"}, actions=["A", "B", "C"])
    with served(schema, "sums") as (url, (token,), folder):
        body = json.dumps({"context": {"age": 41, "plan": "gold"}})
        header = "wrk.headers['Content-Type'] = 'application/json'"
        (folder / "post.lua").write_text(f"wrk.method = 'POST'\nwrk.body = '{body}'\n{header}")
        site, found = [*FEDGYM, "site", url, "--state", f"{folder}/site", "--port", "0"], []
        for command in (site, [sys.executable, "-c", EMPTY_ROUTE]):
            with url_of(*command, env=os.environ | {"FEDGYM_TOKEN": token}) as own:
                for seconds in (sized(3), sized(8, 1)):  # the first warms it up
                    load = (
                        "wrk",
                        "-t1",
                        "-c8",
                        f"-d{seconds}",
                        "-s",
                        folder / "post.lua",
                        f"{own}/decide",
                    )
                    said = subprocess.check_output(load, text=True)
                assert "Non-2xx" not in said
                found.append(float(re.search(r"Requests/sec:\s*(\S+)", said)[1]))
    print(f"  {found[0]:,.0f}, {found[1]:,.0f}: {found[0] / found[1]:.2f}")


def growth():
    """Megabytes of memory and of the site's folder, where a ranking waits and is kept for 2 s"""
    with served(make("RecommenderBandit").unwrapped.schema, "sums") as (url, (token,), folder):
        options = {"state": folder / "site", "expire_after": 2, "keep": 2, "default_reward": 0}
        with fedgym.connect(url, token, **options) as site:
            for number, (context, items, _, paid) in enumerate(shop(0, n := sized(7500)), 1):
                ranking = site.rank(context, items, K)
                for item in filter(paid.get, ranking.items):
                    site.reward(ranking.id, 1, item)
                if number in (2 * n // 25, n // 5, n):
                    size = sum(each.stat().st_size for each in (folder / "site").iterdir())
                    memory = psutil.Process().memory_info().rss
                    print(f"  {number:,}: {memory / 1e6:.0f}, {size / 1e6:.1f}", flush=True)


if __name__ == "__main__":
    run_chosen(recommender, clicks, speed, requests, growth)
