"""What the benchmarks share."""

import os
import sys
import time

import gymnasium as gym
import numpy as np

from fedgym.registry import env_id

QUICK = "QUICK" in os.environ  # only to see that everything runs


def seeds(n):
    first = int(os.environ.get("FIRST_SEED", 0))
    return range(first, first + (1 if QUICK else int(os.environ.get("SEEDS", n))))


def sized(full, quick=None):
    return (quick or max(full // 100, 1)) if QUICK else full


def make(name, **arguments):
    return gym.make(env_id(name), **arguments)


def timed(work, *arguments, **keywords):
    """CPU seconds, and what the work returned."""
    start = time.process_time()
    outcome = work(*arguments, **keywords)
    return time.process_time() - start, outcome


def spread(values):
    """The median and the range."""
    return "{:.3g} ({:.3g} to {:.3g})".format(*np.quantile(values, [0.5, 0, 1]))


def mean_and_sd(values):
    return f"{np.mean(values):,.1f} ± {np.std(values, ddof=1):,.1f}"


def run_chosen(*parts):
    """Run the parts named on the command line, or all of them."""
    for part in parts:
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            print(f"\n{part.__doc__}", flush=True)
            part()


def pole(half_length):
    env = gym.make("CartPole-v1")
    env.unwrapped.length = half_length
    env.unwrapped.polemass_length = env.unwrapped.masspole * half_length
    return env
