"""Our envs are ordinary Gymnasium envs, with the exact regret in `info`."""

import gymnasium as gym

import fedgym  # noqa: F401 (importing it registers the envs)

env = gym.make("fedgym/RiverSwim-v0", horizon=8, render_mode="ansi")
env.reset(seed=0)
terminated = False
while not terminated:
    _, reward, terminated, _, info = env.step(1)
    print(env.render(), f" reward {reward}, regret {info['regret']:.3f}")
