"""Tune every algorithm of the comparison with one budget, and write fedgym's tuned.json.

Each gets 12 settings per family of envs: its defaults and 11 drawn at random. A setting plays
two runs, on seeds that no reported figure uses, and the lowest mean log regret wins.
"""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
from measure import QUICK, run_chosen, sized

import fedgym
from fedgym import registry
from fedgym.experiments import tuned
from fedgym.experiments.parallel import in_parallel
from fedgym.experiments.table1 import ALGORITHMS, FAMILIES

CANDIDATES = sized(12, 2)
SEEDS = (1000, 1001)
NETWORKS = [{"net_arch": [64, 64]}, {"net_arch": [128]}, {"net_arch": []}]
CHOICES = {
    "DQN": {
        "learning_rate": [3e-4, 1e-3, 3e-3, 1e-2],
        "learning_starts": [50],
        "batch_size": [32, 128],
        "train_freq": [1, 4],
        "target_update_interval": [20, 200],
        "exploration_fraction": [0.02, 0.1, 0.3],
        "exploration_final_eps": [0.0, 0.02],
        "policy_kwargs": NETWORKS,
    },
    "PPO": {
        "learning_rate": [1e-3, 3e-3, 1e-2],
        "n_steps": [64, 128, 256],
        "n_epochs": [4, 10],
        "ent_coef": [0.0, 0.01],
        "gae_lambda": [0.5, 0.95],
        "policy_kwargs": NETWORKS,
    },
    "A2C": {
        "learning_rate": [1e-3, 3e-3, 1e-2, 3e-2],
        "n_steps": [5, 20],
        "ent_coef": [0.0, 0.01],
        "gae_lambda": [0.5, 1.0],
        "normalize_advantage": [False, True],
        "policy_kwargs": NETWORKS,
    },
    # Its β is 1/γ at the first sample, for which smaller values are usual.
    "AsyncSquareCB": {"beta": [0.003, 0.01, 0.03, 0.1, 0.3, 1.0], "ridge": [0.01, 0.1, 1.0]},
    "optimistic": {"beta": [0.03, 0.1, 0.2, 0.4, 0.8, 1.6], "ridge": [0.01, 0.1, 1.0]},
}
SB3 = {name: (name, {}) for name in ALGORITHMS}
PROBLEMS = {
    **{
        name: (f.envs, {"episodes": sized(f.episodes, 5)}, f.agents(f.episodes))
        for name, f in FAMILIES.items()
    },
    "tables": (["DigitsBandit"] * 2, {"episodes": sized(1797)}, SB3),
    "discounted": (["HeterogeneousCoverage", "RobustHard"], {"steps": sized(5000)}, SB3),
}


def candidates(name):
    rng, choices = np.random.default_rng(0), CHOICES.get(name, CHOICES["optimistic"])
    drawn = [{}]
    while len(drawn) < CANDIDATES:
        setting = {key: values[rng.integers(len(values))] for key, values in choices.items()}
        drawn += [setting] * (setting not in drawn)
    return drawn


def log_regret(env_name, budget, name, arguments, seed):
    env = gym.make(registry.env_id(env_name), instance_seed=seed)
    if name in ALGORITHMS:
        agent = fedgym.sb3_model(name, env, seed=seed, **arguments)
    else:
        team = {} if name in ("LinUCB", "LSVIUCB") else {"n_agents": 8}
        agent = registry.agent_class(name)(env, seed=seed, **team, **arguments)
    return np.log1p(fedgym.run(agent, env, seed=seed, progress=False, **budget).regret[-1])


def tune(family):
    path = Path(tuned.__file__).with_suffix(".json")
    envs, budget, agents = PROBLEMS[family]
    chosen = json.loads(path.read_text())

    def save():
        if not QUICK:
            path.write_text(json.dumps(chosen, indent=2) + "\n")

    chosen[family] = {label: {} for label in agents}
    save()  # so that a default is SB3's own, not the last winner
    for label, (name, arguments) in agents.items():
        settings = candidates(name)
        calls = [
            (env, budget, name, arguments | setting, seed)
            for setting in settings
            for env, seed in zip(envs, SEEDS, strict=True)
        ]
        scores = np.reshape(in_parallel(log_regret, calls), (CANDIDATES, -1)).mean(axis=1)
        chosen[family][label] = settings[scores.argmin()]
        print(" ", label, np.expm1(scores).round(1), chosen[family][label], flush=True)
    save()


def arms():
    """Table 1's bandits"""
    tune("arms")


def episodic():
    """Table 1's MDPs"""
    tune("episodic")


def tables():
    """Stable-Baselines3 on tables"""
    tune("tables")


def discounted():
    """Stable-Baselines3 on discounted MDPs"""
    tune("discounted")


if __name__ == "__main__":
    run_chosen(arms, episodic, tables, discounted)
