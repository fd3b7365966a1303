"""Train an agent or a team on an env."""

import contextlib
import sys
from typing import TYPE_CHECKING, TypeGuard

from gymnasium import spaces

from fedgym.agents.base import Agent, Member
from fedgym.agents.federation.network import Network, Transit
from fedgym.core import checks
from fedgym.core.task import Task, time_limit
from fedgym.core.threads import one_thread
from fedgym.experiments.running.blocks import play_in_blocks
from fedgym.experiments.running.compiled import play_compiled
from fedgym.experiments.running.result import Ledger, Result
from fedgym.experiments.running.roster import AgentLike, Roster, whole
from fedgym.experiments.running.stepping import play_by_steps, play_together
from fedgym.wrappers.schedules import Schedule, ScheduleLike
from fedgym.wrappers.seats import EnvLike, Seats

if TYPE_CHECKING:
    from stable_baselines3.common.base_class import BaseAlgorithm

COUNTED = (spaces.Discrete, spaces.MultiDiscrete)


def run(
    agent: AgentLike,
    env: EnvLike,
    *,
    episodes: int | None = None,
    steps: int | None = None,
    schedule: ScheduleLike | None = None,
    seed: int | None = None,
    progress: bool = True,
    network: Network | None = None,
) -> Result:
    """Let `agent` learn on `env` until `episodes` or `steps`, whichever comes first.

    Args:
        agent: An agent or team of ours, a Stable-Baselines3 model, anything with `act` and
            `observe`, or a list of such agents.
        env: A Gymnasium env that the agents share, a factory, or one env per agent.
        steps: Counts all agents' steps together.
        schedule: As in `AsyncParticipation`. Without one, a table's sites take turns as their
            rows come, `FedAsynQ` agents step together, and other teams are drawn uniformly.
        seed: Fixes the contexts, the noise and the schedule.
        progress: Show a bar, if the run is long and this is a terminal.
        network: Delays and loses the team's messages. It is for teams whose agents start the
            exchange, such as `Federation`.
    """
    if episodes is None and steps is None:
        raise ValueError("run needs a budget: pass episodes or steps")
    episodes = None if episodes is None else checks.integer("episodes", episodes)
    steps = None if steps is None else checks.integer("steps", steps)
    with contextlib.ExitStack() as stack:
        ledger = stack.enter_context(contextlib.closing(Ledger(episodes, steps, progress)))
        if _is_sb3(agent) and network is None:
            from fedgym.experiments.running.sb3 import run_sb3

            run_sb3(agent, Seats(env, 1), seed, ledger)
            return ledger.result()

        transit = None if network is None else stack.enter_context(_over(network, agent, seed))
        roster = Roster(agent)
        together = schedule is None and getattr(roster.team, "steps_together", False)
        seats = Seats(env, len(roster.members), together)
        seats.seed(seed)
        expected = episodes or _episodes_in(steps, seats)
        turns = Schedule(schedule, len(seats.envs), expected, seed, seats.owners)
        for own in roster.ours():
            _check_spaces(own.team if isinstance(own, Member) else own, seats)
            own.reset()

        stack.enter_context(one_thread())
        # The quick drivers play what they can, and stepping plays whatever is left.
        if transit is None:
            play_in_blocks(roster.team, seats, turns, ledger)
        if together or len(seats.envs) == 1:
            play_compiled(roster.team, seats, ledger)
        if together:
            play_together(roster, seats, ledger)
        play_by_steps(roster, seats, turns, ledger, transit)
    return ledger.result()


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
    return team._over(network, seed)


def _episodes_in(steps: int | None, seats: Seats) -> int | None:
    """How many episodes of full length fit in `steps`, if that length is known."""
    length = time_limit(seats.envs[0]) or Task.from_env(seats.envs[0]).horizon
    return -(-steps // length) if steps and length else None


def _check_spaces(agent: Agent, seats: Seats) -> None:
    for name in ("observation_space", "action_space"):
        expected, found = getattr(agent.task, name), getattr(seats.envs[0], name)
        # Another table or noise level moves a Box's bounds, which agents do not rely on.
        if expected.shape != found.shape or (isinstance(expected, COUNTED) and expected != found):
            raise ValueError(f"the agent was made for the {name} {expected}, but env has {found}")


def _is_sb3(agent: AgentLike) -> TypeGuard["BaseAlgorithm"]:
    base = sys.modules.get("stable_baselines3.common.base_class")
    return base is not None and isinstance(agent, base.BaseAlgorithm)
