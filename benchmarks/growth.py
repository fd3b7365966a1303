"""How time and memory grow, as ratios between sizes ten times apart.

python benchmarks/growth.py [PART ...]
"""

import itertools
import pickle
import tempfile
import tracemalloc
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
from measure import make, run_chosen, timed
from sklearn.ensemble import RandomForestRegressor

import fedgym
from fedgym.agents import AsyncNLinUCB, AsyncNLSVIUCB


def grow(name, sizes, run_of):
    """`run_of(size)` returns a team, an env and a budget. Memory is all that the team holds."""
    measured = []
    for size in sizes:
        team, env, budget = run_of(size)
        seconds, _ = timed(fedgym.run, team, env, seed=0, progress=False, **budget)
        measured.append((seconds, len(pickle.dumps(team))))
    held = f"{measured[-1][1] / 1e6:.1f} MB"
    times, memory = (
        ", ".join(f"×{after / before:.1f}" for before, after in itertools.pairwise(column))
        for column in zip(*measured, strict=True)
    )
    print(
        f"  {name}, {sizes[0]:,} to {sizes[-1]:,}: time {times}; memory {memory}, to {held}",
        flush=True,
    )


def team_on(env, cls, n_agents=8, budget=None, **arguments):
    return cls(env, n_agents=n_agents, seed=0, **arguments), env, budget


def flat():
    """Where the server keeps sums or counts"""
    bandit, mdp = make("LinearBandit"), make("LinearMDP")
    rounds = (10**4, 10**5, 10**6, 10**7)
    grow("LinearBandit rounds", rounds, lambda n: team_on(bandit, AsyncNLinUCB, 8, {"episodes": n}))
    grow(
        "LinearMDP episodes", rounds[:3], lambda n: team_on(mdp, AsyncNLSVIUCB, 8, {"episodes": n})
    )
    for env, cls in ((bandit, AsyncNLinUCB), (mdp, AsyncNLSVIUCB)):
        grow(
            f"{env.spec.name} agents at 100,000 episodes",
            (10, 100, 1000),
            lambda m, env=env, cls=cls: team_on(env, cls, m, {"episodes": 10**5}),
        )


def peak():
    """Peak memory of a run on LinearBandit, less its Result"""
    env, peaks = make("LinearBandit"), []
    for episodes in (10**5, 10**6, 10**7):
        tracemalloc.start()
        result = fedgym.run(AsyncNLinUCB(env, n_agents=8, seed=0), env, episodes=episodes, seed=0)
        columns = (each for each in vars(result).values() if isinstance(each, np.ndarray))
        peaks.append(tracemalloc.get_traced_memory()[1] - sum(each.nbytes for each in columns))
        tracemalloc.stop()
    print("  10⁵, 10⁶ and 10⁷ rounds:", ", ".join(f"{size / 1e6:.0f} MB" for size in peaks))


def kept():
    """Where the server keeps its data"""
    cart, bandit = gym.make("CartPole-v1"), make("NeuralBandit")
    control = {"functions": "kernel", "discount": 0.99}
    grow(
        "CartPole steps",
        (5000, 50_000),
        lambda n: team_on(cart, AsyncNLSVIUCB, 1, {"steps": n}, **control),
    )
    forest = RandomForestRegressor(3, min_samples_leaf=5)
    for name, functions in (("logistic", "logistic"), ("neural", "neural"), ("forest", forest)):
        fedgym.run(AsyncNLinUCB(bandit, functions=functions), bandit, episodes=2)  # imports
        grow(
            f"NeuralBandit rounds, {name}",
            (2000, 20_000),
            lambda n, f=functions: team_on(bandit, AsyncNLinUCB, 8, {"episodes": n}, functions=f),
        )


def table():
    """A CSV file of a million rows, 10 columns and 3 labels"""
    x = np.random.default_rng(0).normal(size=(10**6, 10)).round(3)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        pd.DataFrame(x).add_prefix("x").assign(y=x[:, :3].argmax(axis=1)).to_csv(path, index=False)
        reading, env = timed(make, "DatasetBandit", data=path, label="y")
    team = AsyncNLinUCB(env, n_agents=8, functions="kernel", seed=0)
    learning, result = timed(fedgym.run, team, env, episodes=10**6, seed=0)
    print(
        f"  read in {reading:.0f} s, and learnt by the kernel class in {learning:.0f} s: {result}"
    )


def drift():
    """A fit that is updated over a million rounds, against a ridge regression on all its rows"""
    rng, dim, ridge = np.random.default_rng(0), 100, 0.1
    arm = gym.spaces.Box(-np.inf, np.inf, (1, dim))
    task = fedgym.Task(arm, gym.spaces.Discrete(1), horizon=1, arm_dim=dim)
    agent = AsyncNLinUCB(task, alpha=0, beta=1, ridge=ridge)  # an exchange every round
    gram, moment, theta = ridge * np.eye(dim), np.zeros(dim), rng.normal(size=dim)
    for thousands in range(1, 1001):
        rows = rng.normal(size=(1000, dim)) * np.geomspace(1, 1e-3, dim)
        rewards = rows @ theta + rng.normal(size=1000)
        for row, reward in zip(rows, rewards, strict=True):
            agent.observe(row[None], 0, reward, None, True, False)
        gram, moment = gram + rows.T @ rows, moment + rewards @ rows
        if thousands in (1, 10, 100, 1000):
            solved = np.linalg.solve(gram, rows.T).T
            exact = solved @ moment, np.sqrt(np.vecdot(solved, rows))
            errors = [
                np.abs(found[:, 0] - true).max() / np.abs(true).max()
                for found, true in zip(agent.estimate(rows[:, None], agent=0), exact, strict=True)
            ]
            print("  {:,},000 rounds: values {:.0e}, widths {:.0e}".format(thousands, *errors))


if __name__ == "__main__":
    run_chosen(flat, peak, kept, table, drift)
