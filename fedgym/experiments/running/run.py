"""Train an agent or a team on an env."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

from fedgym.agents.base import Agent, Member
from fedgym.agents.federation.network import Network, Transit
from fedgym.core import checks
from fedgym.core.files import PathLike
from fedgym.core.task import Task, time_limit
from fedgym.core.threads import one_thread
from fedgym.experiments.running.blocks import play_in_blocks
from fedgym.experiments.running.board import Board
from fedgym.experiments.running.budget import Plans
from fedgym.experiments.running.compiled import play_compiled
from fedgym.experiments.running.diagnosis import warn_if_not_learning, warn_of_moving_units
from fedgym.experiments.running.evaluator import Evaluator
from fedgym.experiments.running.ledger import Ledger, Watcher
from fedgym.experiments.running.passes import refuse_second_pass
from fedgym.experiments.running.progress import Callback, Progress
from fedgym.experiments.running.result import Result
from fedgym.experiments.running.roster import AgentLike, Roster, alike, sites_of_models, whole
from fedgym.experiments.running.sb3 import is_sb3, run_sb3
from fedgym.experiments.running.stepping import play_by_steps, play_together
from fedgym.wrappers.schedules import Schedule, ScheduleLike
from fedgym.wrappers.seats import EnvLike, Seats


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
    eval_every: int | None = None,
    eval_env: EnvLike | None = None,
    callback: Callable[[Progress], object] | None = None,
    tensorboard: PathLike | None = None,
) -> Result:
    """Let `agent` learn on `env` until `episodes` or `steps`, whichever comes first.

    Evaluations, a callback and TensorBoard change no action.

    Args:
        agent: An agent or team of ours, a Stable-Baselines3 model, anything with `act` and
            `observe`, or a list of such agents.
        env: A Gymnasium env that the agents share, a factory, or one env per agent.
        episodes, steps: The budget, of all agents together.
        schedule: As in `AsyncParticipation`. Without one, a table's sites take turns as their
            rows come, `FedAsynQ` agents step together, and other teams are drawn uniformly.
        seed: Fixes the contexts, the noise and the schedule.
        progress: Show a bar, if the run is long and this is a terminal.
        network: Delays and loses the team's messages. It is for teams whose agents start the
            exchange, such as `Federation`.
        eval_every: Enter the greedy return in `Result.evaluations` every so many steps.
        eval_env: Where to evaluate; by default on a copy of `env`.
        callback: Called with the `Progress` after each episode. False stops the run.
        tensorboard: A folder to write the curves to.
    """
    if episodes is None and steps is None:
        raise ValueError("run needs a budget: pass episodes or steps")
    episodes = None if episodes is None else checks.integer("episodes", episodes)
    steps = None if steps is None else checks.integer("steps", steps)
    if eval_env is not None and eval_every is None:
        raise ValueError("eval_env needs eval_every, the number of steps between evaluations")

    def open_ledger(seats: Seats) -> contextlib.closing[Ledger]:
        watchers: list[Watcher] = []
        if eval_every is not None:
            source = env if eval_env is None else eval_env
            watchers.append(Evaluator(agent, source, eval_every, seats, seed))
        if callback is not None:
            watchers.append(Callback(callback))
        if tensorboard is not None:
            watchers.append(Board(tensorboard))
        return contextlib.closing(Ledger(episodes, steps, progress, watchers))

    if is_sb3(agent) and network is None:
        with open_ledger(seats := Seats(env, 1)) as ledger:
            run_sb3(agent, seats, seed, ledger)
        return ledger.result()

    with contextlib.nullcontext() if network is None else _over(network, agent, seed) as transit:
        roster = Roster(agent)
        together = schedule is None and getattr(roster.team, "steps_together", False)
        names = sites_of_models(roster.team)
        seats = Seats(env, len(roster.members), together, roster.schema, names)
        seats.seed(seed)
        expected = episodes or _episodes_in(steps, seats)
        turns = Schedule(schedule, len(seats.envs), expected, seed, seats.owners)
        for own in roster.ours():
            _check_spaces(own.team if isinstance(own, Member) else own, seats)
            own.reset()
        refuse_second_pass(roster, seats, turns, min(filter(None, (episodes, steps))))
        warn_of_moving_units(roster, seats)
        plans = Plans(roster)
        if episodes and steps is None:
            plans.check(episodes)
        names += seats.sites[len(names) :]  # the team now knows whose its other models are
        with open_ledger(seats) as ledger, one_thread():
            _play(roster, seats, turns, ledger, transit, together)
    if not ledger.stopped:  # how many episodes the steps hold is known only now
        plans.check(len(ledger))
    result = ledger.result()
    warn_if_not_learning(roster, result.returns[: len(result) - ledger.unfinished], ledger.steps)
    return result


def _play(
    roster: Roster,
    seats: Seats,
    turns: Schedule,
    ledger: Ledger,
    transit: Transit | None,
    together: bool,
) -> None:
    """The quick drivers play what they can, and stepping plays whatever is left."""
    quick = not any(watcher.every_episode for watcher in ledger.watchers)
    if quick and transit is None:
        play_in_blocks(roster.team, seats, turns, ledger)
    if quick and (together or len(seats.envs) == 1):
        play_compiled(roster.team, seats, ledger)
    if together:
        play_together(roster, seats, ledger)
    play_by_steps(roster, seats, turns, ledger, transit)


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
        if not alike(expected, found):
            raise ValueError(f"the agent was made for the {name} {expected}, but env has {found}")
