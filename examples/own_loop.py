"""A team in a loop that you already have."""

import gymnasium as gym

from fedgym.agents import AsyncNLinUCB

env = gym.make("fedgym/LinearBandit-v0")
team = AsyncNLinUCB(env, n_agents=4, seed=0)
env.reset(seed=0)
regret = 0
for t in range(2000):
    agent = team[t % 4]
    obs, info = env.reset()
    action = agent.act(obs)
    next_obs, reward, terminated, truncated, info = env.step(action)
    agent.observe(obs, action, reward, next_obs, terminated, truncated)  # may talk to the server
    regret += info["regret"]
print(f"regret {regret:.1f}, with {team.traffic.messages} messages")
