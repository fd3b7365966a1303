"""The quick driver for Q-learning on a finite env of ours: the same steps, in a compiled loop."""

from typing import Any

import numpy as np

from fedgym.agents.federation.traffic import Traffic
from fedgym.agents.qlearning.base import rules
from fedgym.agents.qlearning.trajectory import TrajectoryLearner
from fedgym.core.checks import Array
from fedgym.core.randomness import Stream
from fedgym.core.task import time_limit
from fedgym.envs.base import bare
from fedgym.envs.finite import FiniteEnv
from fedgym.experiments.running.result import Ledger
from fedgym.experiments.running.stepping import plays_as
from fedgym.wrappers.seats import Seats

CHUNK = 2**17  # steps per compiled call
UNLIMITED = 2**62


def play_compiled(team: Any, seats: Seats, ledger: Ledger) -> None:
    """Play the whole budget, with agents stepping together, if this team and these envs allow."""
    envs: list[Any] = [bare(env) for env in seats.envs]
    limits = {time_limit(env) or UNLIMITED for env in seats.envs}
    if not (plays_as(TrajectoryLearner, team) and len(limits) == 1 and _compiles(team, envs)):
        return
    for index, env in enumerate(envs):
        env.reseed(seats.claim_seed(index))
    env, limit, rate = envs[0], limits.pop(), team.rate
    settings = team.epsilon, team.discount, rate.scale, rate.slope
    learner = team.q, team.updates, team.legal, *settings
    behavior = team.behavior if len(team.behavior) else None
    federation = team.server, team.visits, team.since_sync, team.sync_period, team.emphasis
    world = env.dynamics, env.rewards, env.regrets, limit
    states, tallies = np.full(len(envs), -1), np.zeros((len(envs), 3))
    budget = np.array([min(left, UNLIMITED) for left in (ledger.steps_left, ledger.episodes_left)])
    starts, noise = [each.starts for each in envs], [each.noise for each in envs]
    counted = _Syncs(team)

    while budget[0] and (budget[1] or states.max() >= 0):
        steps_left, episodes_left = budget.tolist()
        ticks = min(max(CHUNK // len(envs), 256), steps_left, (episodes_left + 1) * limit)
        n_starts = ticks // min(limit, 1 if env.may_end_early else env.task.horizon or limit) + 1
        coins = team.coins.peek(ticks) if team.double else None
        draws = _peek(starts, n_starts), _peek(noise, ticks), _peek(team.streams, ticks)
        (steps, begun), ended, syncs = rules().along_trajectories(
            learner, behavior, coins, federation, world, draws, (states, tallies, budget)
        )
        for streams, used in ((starts, begun), (noise, steps), (team.streams, steps)):
            for stream, n in zip(streams, used.tolist(), strict=True):
                stream.take(n)
        team.coins.take(int(steps[0]) * team.double)
        counted.enter(ledger, ended, syncs)

    unfinished = np.flatnonzero(states >= 0)
    counted.enter(ledger, np.column_stack([tallies[unfinished], unfinished, 0 * unfinished]), 0)


class _Syncs:
    """Turns averagings into traffic, and gives each episode those since the one before it."""

    def __init__(self, team: TrajectoryLearner) -> None:
        self.team, self.unentered = team, 0
        one = Traffic()
        one.count(*team.sync_messages(), times=team.n_agents)
        self.cost = np.array(one.totals())

    def enter(self, ledger: Ledger, ended: Array, syncs: int) -> None:
        self.team.traffic.count(*self.team.sync_messages(), times=syncs * self.team.n_agents)
        if len(ended):
            lengths, agents, so_far = ended[:, 2:].T.astype(np.int64)
            own = np.diff(so_far, prepend=-self.unentered)
            ledger.add_block(ended[:, 0], lengths, agents, ended[:, 1], np.outer(own, self.cost))
            self.unentered = -so_far[-1]
        self.unentered += syncs


def _compiles(team: TrajectoryLearner, envs: list[Any]) -> bool:
    """Whether the rate has a formula, and all envs are one MDP that is as the team was told."""
    first = envs[0]
    if team.rate.function or not all(isinstance(env, FiniteEnv) for env in envs):
        return False

    def tables(env: Any) -> tuple[Any, ...]:
        return *env.dynamics, env.rewards, env.regrets

    return all(
        type(env).move is FiniteEnv.move
        and env.observation_space == team.task.observation_space
        and np.array_equal(np.isfinite(env.regrets), team.legal)
        and all(map(np.array_equal, tables(env), tables(first)))
        for env in envs
    )


def _peek(streams: list[Stream], n: int) -> Array:
    return streams[0].peek(n)[None] if len(streams) == 1 else np.stack([s.peek(n) for s in streams])
