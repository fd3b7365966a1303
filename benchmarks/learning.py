"""Regret and traffic of the optimistic agents. A seed is also the problem's `instance_seed`."""

import gymnasium as gym
import numpy as np
from measure import make, mean_and_sd, run_chosen, seeds, sized

import fedgym
from fedgym import agents
from fedgym.agents import AsyncNLinUCB, AsyncNLSVIUCB, Pooled
from fedgym.experiments.parallel import in_parallel


def play(env, episodes, cls, arguments, seed):
    env = make(env, instance_seed=seed) if isinstance(env, str) else env()
    team = cls(env, seed=seed, **arguments)
    result = fedgym.run(team, env, episodes=episodes, seed=seed, progress=False)
    return result.regret[-1], result.messages[-1], result.bytes[-1] / 1e6


def show(env, episodes, cls, n_seeds=10, **arguments):
    calls = [(env, sized(episodes), cls, arguments, seed) for seed in seeds(n_seeds)]
    regret, messages, megabytes = np.transpose(in_parallel(play, calls))
    print(
        f"  {getattr(env, '__name__', env)} × {episodes:,}, {cls.__name__} {arguments}: regret "
        f"{mean_and_sd(regret)}, messages {mean_and_sd(messages)}, {megabytes.mean():,.1f} MB",
        flush=True,
    )


def traffic():
    """Regret, messages and bytes with default settings"""
    show("QuadraticBandit", 10_000, AsyncNLinUCB, n_agents=8, functions="quadratic")
    show("LinearBandit", 5000, AsyncNLinUCB, n_agents=8)
    show("LinearBandit", 10**5, AsyncNLinUCB, n_agents=1000, download_on_join=True)
    sent = in_parallel(bytes_on_cart_pole, [(seed,) for seed in seeds(10)])
    print(f"  CartPole-v1 × 10,000 steps, 8 agents, kernel class: {np.mean(sent) / 1e6:.1f} MB")


def bytes_on_cart_pole(seed):
    env = gym.make("CartPole-v1")
    team = AsyncNLSVIUCB(env, n_agents=8, functions="kernel", discount=0.99, seed=seed)
    return fedgym.run(team, env, steps=sized(10_000), seed=seed, progress=False).bytes[-1]


def published_bandit():
    return make(
        "ContextualBandit",
        mean_reward=lambda x: x.sum(axis=-1) / np.sqrt(15),
        sample_arms=lambda rng, n: rng.uniform(-1, 1, (n, 25, 15)) / np.sqrt(15),
        noise=0.3,
    )


def published():
    """The setting of the runs that FedLinUCB's authors publish, on 20 seeds"""
    shared = {"n_seeds": 20, "n_agents": 15, "ridge": 1, "beta": 0.5}
    show(published_bandit, 30_000, agents.FedLinUCB, alpha=1, **shared)
    show(published_bandit, 30_000, agents.AsyncLinUCB, gamma_up=6, gamma_down=6, **shared)
    show(published_bandit, 30_000, Pooled, **shared)


if __name__ == "__main__":
    run_chosen(traffic, published)
