"""A new algorithm, compared with the baselines: Thompson sampling by one agent."""

import numpy as np

import fedgym


class LinearThompson:
    def __init__(self, env, seed=None, scale=0.1):
        self.dim = fedgym.Task.from_env(env).arm_dim
        self.rng, self.scale = np.random.default_rng(seed), scale
        self.gram, self.moment = 0.1 * np.eye(self.dim), np.zeros(self.dim)

    def act(self, obs, action_mask=None):
        inverse = np.linalg.inv(self.gram)
        theta = self.rng.multivariate_normal(inverse @ self.moment, self.scale**2 * inverse)
        return int(np.argmax(obs.reshape(-1, self.dim) @ theta))

    def observe(self, obs, action, reward, next_obs, terminated, truncated):
        arm = obs.reshape(-1, self.dim)[action]
        self.gram += np.outer(arm, arm)
        self.moment += reward * arm


if __name__ == "__main__":
    agents = [LinearThompson, "LinUCB", "FedLinUCB", "AsyncNLinUCB"]
    print(fedgym.compare("LinearBandit", agents, episodes=1000, seeds=5, out="results/thompson"))
