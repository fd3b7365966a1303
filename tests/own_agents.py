"""A user's agents and env, which comparisons reach by import path."""

import os
import time
from pathlib import Path

import gymnasium as gym


class First:
    def __init__(self, env, seed=None, fail=None, crash=None, gate=None):
        self.seed, self.fail, self.crash, self.gate = seed, fail, crash, gate

    def act(self, obs):
        if self.seed == self.fail:
            raise RuntimeError("this seed is unlucky")
        if self.seed == self.crash:
            os._exit(1)
        if self.gate and self.seed == 2:  # waits for the test, and tells it who is waiting
            Path(self.gate, f"{os.getpid()}.waiting").touch()
            deadline = time.monotonic() + 120
            while not Path(self.gate, "open").exists() and time.monotonic() < deadline:
                time.sleep(0.02)
        return 0

    def observe(self, *step):
        pass


def small_lake():
    return gym.make("FrozenLake-v1", desc=["SF", "FG"])
