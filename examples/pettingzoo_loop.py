"""The paper's protocol as a PettingZoo env: one agent plays each episode."""

import gymnasium as gym

from fedgym.agents import AsyncNLSVIUCB
from fedgym.wrappers import AsyncParticipation, step_and_observe

env = AsyncParticipation(gym.make("fedgym/LinearMDP-v0"), 4, schedule="zipf", episodes=300)
team = AsyncNLSVIUCB(env, n_agents=4, seed=0)
env.reset(seed=0)
for name in env.agent_iter():
    obs, _, terminated, truncated, _ = env.last()
    action = None if terminated or truncated else team[name].act(obs)
    step_and_observe(env, team[name], action)
print(f"{team.traffic.exchanges} exchanges in 300 episodes")
