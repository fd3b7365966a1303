"""Checking that an env's steps agree with its transition table."""

import collections
import copy
import math
from collections.abc import Callable, Iterator, Sequence

import gymnasium as gym
import numpy as np
from scipy.special import chdtrc

from fedgym.core.randomness import generator
from fedgym.core.task import ADDED_BY_MAKE, wrappers_of

Outcome = tuple[float, int, float, bool]  # probability, next state, reward, terminated
Table = Callable[[int, int], Sequence[Outcome]]

STEPS = 10_000


def check_played(env: object, table: Table, trusted: bool) -> None:
    """Play a copy of the env, unless the table is `trusted` and no wrapper could change it."""
    if not isinstance(env, gym.Env):
        return
    layers = [layer for layer in wrappers_of(env) if type(layer) not in ADDED_BY_MAKE]
    if trusted and not layers:
        return
    changing = [each for each in layers if isinstance(each, gym.RewardWrapper | gym.ActionWrapper)]
    cause = f"{type(changing[0]).__name__} changes it" if changing else _difference(env, table)
    if cause:
        raise ValueError(
            f"the table of {env.unwrapped} is not what this env plays: {cause}. Build a "
            "fedgym.FiniteMDP of the real dynamics, or learn from steps, as QLearning does"
        )


def _difference(env: gym.Env, table: Table) -> str | None:
    seen: dict[tuple[int, int], list[tuple[int, float, bool]]] = collections.defaultdict(list)
    for s, a, following, reward, ends in _steps(env):
        seen[s, a].append((following, reward, bool(ends)))
    misfit, freedom = 0.0, 0
    for (s, a), played in seen.items():
        possible = [outcome for outcome in table(s, a) if outcome[0] > 0]
        chances: dict[tuple[int, bool], float] = collections.defaultdict(float)
        for chance, following, _, ends in possible:
            chances[following, bool(ends)] += chance
        counts = collections.Counter((following, ends) for following, _, ends in played)
        if strange := set(counts) - set(chances):
            return f"action {a} in state {s} led to (state, terminated) = {strange.pop()}"
        if not _rewards_fit([reward for _, reward, _ in played], possible):
            return f"action {a} in state {s} pays other rewards"
        if len(played) * min(chances.values()) >= 5:
            expected = {key: len(played) * chance for key, chance in chances.items()}
            misfit += sum((counts[key] - n) ** 2 / n for key, n in expected.items())
            freedom += len(chances) - 1
    is_unlikely = freedom and chdtrc(freedom, misfit) < 1e-9  # by Pearson's χ² test
    return "its outcomes have other probabilities" if is_unlikely else None


def _rewards_fit(paid: Sequence[float], possible: Sequence[Outcome]) -> bool:
    """Whether the rewards `paid` are those in the table, or noise around the table's mean."""
    listed = np.array([reward for _, _, reward, _ in possible])
    if np.isclose(np.array(paid)[:, None], listed).any(axis=1).all():
        return True
    mean = sum(chance * reward for chance, _, reward, _ in possible)
    return len(paid) < 100 or abs(np.mean(paid) - mean) < 6 * np.std(paid) / math.sqrt(len(paid))


def _steps(env: gym.Env) -> Iterator[tuple[int, int, int, float, bool]]:
    """The transitions of a copy of the env, which plays the least tried action in each state."""
    numbered = env.observation_space == env.unwrapped.observation_space
    try:
        env = copy.deepcopy(env if numbered else env.unwrapped)
    except TypeError:  # a wrapper holds a file
        env = copy.deepcopy(env.unwrapped)
    env.unwrapped.render_mode = None
    actions = int(env.action_space.n)  # type: ignore[attr-defined]
    rng = generator(0, "dynamics")
    tried: dict[int, np.ndarray] = collections.defaultdict(lambda: rng.random(actions))
    s = int(env.reset(seed=0)[0])
    for _ in range(STEPS):
        a = int(tried[s].argmin())
        tried[s][a] += rng.random()
        following, reward, terminated, truncated, _ = env.step(a)
        yield s, a, int(following), float(reward), terminated
        s = int(env.reset()[0] if terminated or truncated else following)
