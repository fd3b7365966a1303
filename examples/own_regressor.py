"""Any scikit-learn regressor, and a check of how far to trust its bonus."""

import gymnasium as gym
from sklearn.ensemble import ExtraTreesRegressor

import fedgym
from fedgym.agents import AsyncNLinUCB
from fedgym.diagnostics import Monitor

env = gym.make("fedgym/QuadraticBandit-v0", dim=3)


def truth(obs):
    return env.unwrapped.mean_reward(obs.reshape(-1, 3))


for functions in ("linear", ExtraTreesRegressor(10, min_samples_leaf=3)):
    monitor = Monitor(AsyncNLinUCB(env, n_agents=4, functions=functions, seed=0), truth)
    result = fedgym.run(monitor, env, episodes=300, seed=0)
    print(f"{functions}: regret {result.regret[-1]:.1f}, Σ width² {monitor.width_sum[-1]:.0f},")
    print(f"  and the bonus covered the error in {monitor.coverage:.0%} of rounds")
