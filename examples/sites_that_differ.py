"""Each site has a reward function of its own, and the team learns how much to share."""

import fedgym

agents = {"personal": "Federation(personal=True)", "shared": "Federation", "alone": "Independent"}
env = "LinearBandit(heterogeneity=0.3)"
print(fedgym.compare(env, agents, n_agents=4, episodes=500, seeds=3))
