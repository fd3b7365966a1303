"""Any Gymnasium env with discrete actions, with no tuning."""

import gymnasium as gym

import fedgym
from fedgym.agents import AsyncNLSVIUCB

env = gym.make("MountainCar-v0")
agent = AsyncNLSVIUCB(env, functions="kernel", discount=0.99, seed=0)
result = fedgym.run(agent, env, episodes=30, seed=0)
print("the last ten returns:", result.returns[-10:])

action, _ = agent.predict(env.reset()[0])  # greedy, with no bonus
print("its first move:", action)
