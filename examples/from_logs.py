"""Learn from the log of an old policy, and judge the new one before it goes live."""

import gymnasium as gym

import fedgym
from fedgym.agents import Federation, RandomAgent

env = gym.make("fedgym/DigitsBandit-v0")
log = fedgym.record(RandomAgent(env), env, episodes=8000, seed=0)
team = Federation(env, functions="kernel", exploration="pessimism", seed=0).fit(log[:6000])

estimate = fedgym.evaluate(team, log[6000:])
print(f"estimated {estimate.value:.2f}, from {estimate.low:.2f} to {estimate.high:.2f}")
table = env.unwrapped
print(f"in truth {(team.predict(table.contexts)[0] == table.answers).mean():.2f}")
