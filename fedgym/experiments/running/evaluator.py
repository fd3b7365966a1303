"""Evaluating an agent while it trains."""

import copy

import gymnasium as gym

from fedgym.core import checks
from fedgym.core.randomness import resolve_seed
from fedgym.envs.base import bare
from fedgym.experiments.running.aside import Aside
from fedgym.experiments.running.evaluation import greedy_return
from fedgym.experiments.running.ledger import Ledger, Watcher
from fedgym.experiments.running.roster import AgentLike, alike
from fedgym.wrappers.seats import EnvLike, Seats, read_by


class Evaluator(Watcher):
    """Enters the greedy return, on the same episodes each time, at each multiple of `every`."""

    def __init__(
        self, agent: AgentLike, env: EnvLike, every: int, seats: Seats, seed: int | None
    ) -> None:
        self.agent, self.seed = agent, resolve_seed(seed)
        self.due = self.every = checks.integer("eval_every", every)
        self.training = {id(each.unwrapped) for each in seats.envs}
        with Aside():
            envs = _checked(env() if callable(env) else env, seats)
            # Ours keep nothing across seeded resets, so one copy serves. A wrapper may, such as
            # one that normalises, so others are copied anew each time, and now to fail early.
            copies = [self._apart(each) for each in envs]
        self.envs = [own if bare(own) else each for each, own in zip(envs, copies, strict=True)]

    def look(self, ledger: Ledger, step: int) -> None:
        with Aside():
            envs = [self._apart(each) for each in self.envs]
        ledger.add_evaluation(step, greedy_return(self.agent, envs, self.seed))
        self.due = (step // self.every + 1) * self.every

    def _apart(self, env: gym.Env) -> gym.Env:
        if id(env.unwrapped) not in self.training:
            return env
        try:
            return copy.deepcopy(env)
        except Exception as error:  # each library has an error of its own for this
            raise ValueError(
                f"eval_every needs an env that training does not use, and {env} cannot be copied "
                f"({error}): pass another as eval_env"
            ) from error


def _checked(given: object, seats: Seats) -> list[gym.Env]:
    envs: list[checks.Unchecked] = list(given) if isinstance(given, list | tuple) else [given]
    if len(envs) not in (1, len(seats.envs)) or not all(isinstance(e, gym.Env) for e in envs):
        raise ValueError(
            f"eval_env must be a Gymnasium env, a factory or one env per agent, got {given!r}"
        )
    envs = [read_by(seats.schema, env) for env in envs]
    for env in envs:
        for name in ("observation_space", "action_space"):
            expected, found = getattr(seats.envs[0], name), getattr(env, name)
            if not alike(expected, found):
                raise ValueError(f"eval_env must have the {name} {expected}, got {found}")
    return envs
