"""Personal models, FedAvg and learning from logs on Gymnasium's envs, with default settings."""

import gymnasium as gym
import numpy as np
from measure import QUICK, pole, run_chosen, seeds, sized, spread

import fedgym
from fedgym.agents import FedAvg, Federation, Independent, RandomAgent
from fedgym.experiments.parallel import in_parallel
from fedgym.experiments.running.evaluation import greedy_return

SEEDS = seeds(5)
SUCCESS_RATES = 1 / 3, 0.6, 0.8, 1
WAYS = {
    "alone": (Independent, {}),
    "shared": (Federation, {}),
    "personal": (Federation, {"personal": True}),
}


def returns_on_lakes(way, seed):
    envs = [gym.make("FrozenLake-v1", success_rate=rate) for rate in SUCCESS_RATES]
    cls, options = WAYS[way]
    team = cls(envs[0], n_agents=4, functions="tabular", discount=0.99, seed=seed, **options)
    fedgym.run(team, envs, episodes=sized(4000), seed=seed, progress=False)
    return [
        greedy_return(member, env, seed, sized(500)) for member, env in zip(team, envs, strict=True)
    ]


def lakes():
    """Each site's greedy return after 1,000 episodes of FrozenLake, at success rates of ⅓ to 1"""
    for way in WAYS:
        returns = np.array(in_parallel(returns_on_lakes, [(way, seed) for seed in SEEDS]))
        print(f"  {way}:", "; ".join(map(spread, returns.T)), flush=True)


def returns_on_poles(seed):
    envs = [pole(length) for length in (0.25, 0.5, 0.75, 1)]
    team = FedAvg(envs, "PPO", seed=seed)
    fedgym.run(team, envs, steps=sized(4 * 16_384), seed=seed, progress=False)
    return [greedy_return(team, env, seed) for env in envs]


def poles():
    """FedAvg over PPO: the greedy return at half-lengths of ¼ to 1, after 16,384 steps at each"""
    returns = np.array(in_parallel(returns_on_poles, [(seed,) for seed in SEEDS]))
    print("  " + "; ".join(map(spread, returns.T)))


def return_from_a_log(functions, seed):
    env = gym.make("CartPole-v1")
    log = fedgym.record(RandomAgent(env, seed=seed), env, sized(300), seed=seed)[:5000]
    options = {"exploration": "pessimism", "discount": 0.5 if QUICK else 0.99}  # it sets the work
    team = Federation(env, functions=functions, seed=seed, **options)
    return greedy_return(team.fit(log), env, seed, sized(20))


def cart_pole():
    """The greedy return after fitting 5,000 steps of random play"""
    for functions in ("neural", "kernel"):
        returns = in_parallel(return_from_a_log, [(functions, seed) for seed in seeds(10)])
        print(f"  {functions}: {spread(returns)}, over 400 in {np.sum(np.array(returns) > 400)}")


if __name__ == "__main__":
    run_chosen(lakes, poles, cart_pole)
