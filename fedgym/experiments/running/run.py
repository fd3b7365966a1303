"""Train an agent or a team on an env."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import cast

import numpy as np
from gymnasium.vector import VectorEnv
from pettingzoo import ParallelEnv

from fedgym.agents.base import Agent, Member
from fedgym.core import checks
from fedgym.core.files import PathLike
from fedgym.core.task import longest_episode
from fedgym.core.threads import one_thread
from fedgym.core.types import Array
from fedgym.experiments.running.agents import (
    AgentLike,
    Agents,
    check_spaces,
    sites_of_models,
    steps_together,
    whole,
)
from fedgym.experiments.running.blocks import play_in_blocks
from fedgym.experiments.running.board import Board
from fedgym.experiments.running.compiled import play_compiled
from fedgym.experiments.running.crowds import driver_for, single_env
from fedgym.experiments.running.diagnosis import warn_if_not_learning, warn_of_moving_units
from fedgym.experiments.running.episode_log import EpisodeLog
from fedgym.experiments.running.evaluation import evaluator
from fedgym.experiments.running.metrics import TRAFFIC, Metrics, measurer, named
from fedgym.experiments.running.passes import refuse_second_pass
from fedgym.experiments.running.progress import Callback, Progress
from fedgym.experiments.running.result import Result
from fedgym.experiments.running.sampling import learn_by_sampling
from fedgym.experiments.running.sb3 import is_sb3, run_sb3
from fedgym.experiments.running.stepping import Together, play_by_steps, play_together
from fedgym.federation.network import Network, Transit
from fedgym.wrappers.agent_envs import AgentEnvs, EnvLike
from fedgym.wrappers.schedules import Schedule, ScheduleLike


def run(
    agent: AgentLike,
    env: EnvLike | VectorEnv | ParallelEnv,
    *,
    episodes: int | None = None,
    steps: int | None = None,
    schedule: ScheduleLike | None = None,
    seed: int | None = None,
    progress: bool = True,
    network: Network | None = None,
    eval_every: int | None = None,
    eval_env: EnvLike | None = None,
    metrics: Metrics = None,
    callback: Callable[[Progress], object] | None = None,
    tensorboard: PathLike | None = None,
) -> Result:
    """Let `agent` learn on `env` until `episodes` or `steps`, whichever comes first.

    Evaluations, a callback and TensorBoard change no action.

    Args:
        agent: An agent or team of ours, a Stable-Baselines3 model, anything with `act` and
            `observe`, or a list of such agents.
        env: A Gymnasium env that the agents share, a factory, or one env per agent. Or a
            vector env with a copy for each agent, or a PettingZoo parallel env.
        episodes, steps: The budget, counted over all agents. With a generative model, a step is
            one sample of every pair at every agent.
        schedule: Who plays each episode, as in `AsyncParticipation`; by default a random agent.
            But a table's row is played by its site, and some teams take a step each in turn.
        seed: Fixes the contexts, the noise and the schedule.
        progress: Show a bar, if the run is long and this is a terminal.
        network: Delays and loses the team's messages. It is for teams whose agents start the
            exchange, such as `Federation`.
        eval_every: Record the greedy return in `Result.evaluations` every so many steps.
        eval_env: Where to evaluate; by default on a copy of `env`.
        metrics: More to measure then, and at the end: a dict from names to functions of the team,
            or "q_error" for max |Q − Q*|. `bytes_up` and `bytes_down` come with them.
        callback: Called with the `Progress` after each episode. False stops the run.
        tensorboard: A folder to write the curves to.
    """
    if episodes is None and steps is None:
        raise ValueError("run needs a budget: pass episodes or steps")
    episodes = None if episodes is None else checks.integer("episodes", episodes)
    steps = None if steps is None else checks.integer("steps", steps)
    counted = () if metrics is None else TRAFFIC
    metrics, crowd, play_crowd = named(metrics), env, driver_for(env)
    if play_crowd:
        if is_sb3(agent) or schedule is not None:
            raise ValueError(
                "in a vector or parallel env all agents step at once: it takes no schedule, and no "
                "Stable-Baselines3 model"
            )
        env = single_env(crowd, len(Agents(agent).members))
    env = cast(EnvLike, env)
    if eval_env is not None and eval_every is None and not metrics:
        raise ValueError("eval_env needs eval_every, the number of steps between evaluations")

    @contextlib.contextmanager
    def open_log(envs: AgentEnvs, sent: Callable[[], Array]) -> Iterator[EpisodeLog]:
        with contextlib.ExitStack() as stack:
            stack.callback((log := EpisodeLog(episodes, steps, progress)).close)
            if eval_every is not None or metrics:
                score = evaluator(agent, env if eval_env is None else eval_env, envs, seed)
                measure, before = measurer(metrics, whole(agent), envs.distinct), sent()

                def evaluate() -> dict[str, float]:
                    traffic = dict(zip(counted, (sent() - before).tolist(), strict=False))
                    return {"return": score()} | measure() | traffic

                every = math.inf if eval_every is None else checks.integer("eval_every", eval_every)
                log.evaluate_every(every, evaluate)
            if callback is not None:
                log.listeners.append(Callback(callback))
            if tensorboard is not None:
                log.listeners.append(board := Board(tensorboard))
                stack.callback(board.close, log)
            yield log
            if metrics:
                log.evaluate_at_the_end()

    if is_sb3(agent) and network is None:
        with open_log(envs := AgentEnvs(env, 1), lambda: np.zeros(2, int)) as log:
            run_sb3(agent, envs, seed, log)
        return log.result()

    with contextlib.nullcontext() if network is None else _over(network, agent, seed) as transit:
        agents = Agents(agent)
        names = sites_of_models(agents.team)
        envs = AgentEnvs(env, len(agents.members), agents.schema, names, agents.private)
        is_unscheduled = not play_crowd and schedule is None
        if together := is_unscheduled and steps_together(agents.team, envs[0]):
            envs.separate()
        envs.seed(seed)
        expected = episodes or _episodes_in(steps, envs)
        turns = Schedule(schedule, len(envs), expected, seed, envs.owners)
        for own in agents.ours():
            task = (own.team if isinstance(own, Member) else own).task
            check_spaces(task, envs[0], "the agent was made for")
            own.reset()
        refuse_second_pass(agents, envs, turns, min(filter(None, (episodes, steps))))
        warn_of_moving_units(agents, envs)
        for team in agents.algorithms():
            team._expect(*(n and (n * len(team) // len(envs) or 1) for n in (expected, steps)))
        names += envs.sites[len(names) :]  # the team's own list, which so learns the new sites
        with open_log(envs, agents.bytes_each_way) as log, one_thread():
            learn_by_sampling(agents, log)
            # The quick drivers play what they can, and stepping plays whatever is left.
            if not (callback or transit or play_crowd):
                play_in_blocks(agents.team, envs, turns, log)
                if together or len(envs) == 1:
                    play_compiled(agents.team, envs, log)
            if (together or play_crowd) and log.open:
                side_by_side = Together(agents, log, transit)
                if play_crowd:
                    play_crowd(side_by_side, crowd, seed)
                else:
                    play_together(side_by_side, envs)
                side_by_side.finish()
            play_by_steps(agents, envs, turns, log, transit)
    result = log.result()
    warn_if_not_learning(agents, result.returns[: len(result) - log.unfinished], log.steps)
    return result


def _over(
    network: Network, agent: AgentLike, seed: int | None
) -> contextlib.AbstractContextManager[Transit]:
    if not isinstance(network, Network):
        raise ValueError(f"network must be a fedgym.Network(delay, loss), got {network!r}")
    team = whole(agent)
    if not isinstance(team, Agent):
        raise ValueError(
            f"a {type(team).__name__} cannot run over a Network: it has no server of ours to talk "
            "to. Pass a whole team whose agents start the exchange, such as Federation"
        )
    waits = getattr(team, "synchronous", False) and "its server starts each sync, and waits for all"
    if cause := waits or team.why_no_network:
        raise ValueError(
            f"{type(team).__name__} cannot run over a Network: {cause}. A Network "
            "is for teams whose agents start the exchange, such as Federation"
        )
    return team._over(network, seed)


def _episodes_in(steps: int | None, envs: AgentEnvs) -> int | None:
    """How many episodes of full length fit in `steps`, if that length is known."""
    length = longest_episode(envs[0])
    return -(-steps // int(length)) if steps and length < math.inf else None
