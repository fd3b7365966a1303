"""The kernel class on Gymnasium's control tasks, with one setting."""

import gymnasium as gym
import numpy as np
from measure import run_chosen, seeds, sized, spread

import fedgym
from fedgym.agents import AsyncNLSVIUCB
from fedgym.experiments.parallel import in_parallel
from fedgym.experiments.running.evaluation import greedy_return

# The mean of the last ten training episodes to reach, and the steps to reach it in.
GOALS = {"MountainCar-v0": (-140, 5000), "Acrobot-v1": (-120, 6000), "CartPole-v1": (400, 10_000)}
ZOO_KEYS = (
    *("learning_rate", "batch_size", "buffer_size", "learning_starts", "gamma"),
    *("target_update_interval", "train_freq", "gradient_steps"),
    *("exploration_fraction", "exploration_final_eps"),
)
ZOO = {  # RL Baselines3 Zoo's tuned DQN: its steps, and the values of the keys above
    "MountainCar-v0": (120_000, (4e-3, 128, 10_000, 1000, 0.98, 600, 16, 8, 0.2, 0.07)),
    "Acrobot-v1": (100_000, (6.3e-4, 128, 50_000, 0, 0.99, 250, 4, -1, 0.12, 0.1)),
    "LunarLander-v3": (100_000, (6.3e-4, 128, 50_000, 0, 0.99, 250, 4, -1, 0.12, 0.1)),
    "CartPole-v1": (50_000, (2.3e-3, 64, 100_000, 1000, 0.99, 10, 256, 128, 0.16, 0.04)),
}


def learner(env, seed, n_agents=1):
    return AsyncNLSVIUCB(env, n_agents=n_agents, functions="kernel", discount=0.99, seed=seed)


def reached(env_id, returns):
    return len(returns) >= 10 and np.mean(returns[-10:]) >= GOALS[env_id][0]


def steps_to_goal(env_id, seed, n_agents=1):
    """Of all agents together; infinite if three times the budget is not enough for one."""
    env, returns, steps = gym.make(env_id), [], 0
    team = learner(env, seed, n_agents)
    while not reached(env_id, returns):
        if steps > sized((2 + n_agents) * GOALS[env_id][1]):
            return np.inf
        turn, start = [len(returns) % n_agents], None if returns else seed
        result = fedgym.run(team, env, episodes=1, schedule=turn, seed=start)
        returns.append(result.returns[0])
        steps += result.lengths[0]
    return steps


def zoo_settings(env_id):
    if env_id not in ZOO:
        return {}
    return dict(zip(ZOO_KEYS, ZOO[env_id][1], strict=True), policy_kwargs={"net_arch": [256, 256]})


def greedy_returns(env_id, seed):
    """Of `predict` over 20 episodes, after the budget and after five times as much."""
    env, means = gym.make(env_id), []
    agent, budget = learner(env, seed), sized(GOALS[env_id][1])
    for steps in (budget, 4 * budget):
        fedgym.run(agent, env, steps=steps, seed=seed + steps, progress=False)
        means.append(greedy_return(agent, env, seed, sized(20)))
    return means


def alone():
    """Steps to the goal for one agent"""
    for env_id, (_, budget) in GOALS.items():
        steps = np.array(in_parallel(steps_to_goal, [(env_id, seed) for seed in seeds(20)]))
        print(
            f"  {env_id}: median {np.median(steps):,.0f}; "
            f"{np.sum(steps <= budget)} of {len(steps)} within {budget:,}"
        )


def team():
    """Steps per agent for a team of eight, median of five seeds"""
    for env_id in GOALS:
        steps = in_parallel(steps_to_goal, [(env_id, seed, 8) for seed in seeds(5)])
        print(f"  {env_id}: {np.median(steps) / 8:,.0f}")


def later():
    """The greedy policy's return after the budget, and after five times as long, five seeds"""
    for env_id in GOALS:
        early, late = np.transpose(in_parallel(greedy_returns, [(env_id, s) for s in seeds(5)]))
        print(f"  {env_id}: {spread(early)}, then {spread(late)}")


if __name__ == "__main__":
    run_chosen(alone, team, later)
