"""A log as the batches that a team's clients upload."""

import math

from fedgym.agents.fitted.data import Transitions
from fedgym.agents.fitted.space import FunctionSpace
from fedgym.core.logs.log import Log, check_rows
from fedgym.core.logs.steps import by_agent
from fedgym.core.observations import Encoder


def batches_of(
    log: Log,
    space: FunctionSpace,
    encoder: Encoder,
    n_agents: int,
    names: list[str | float],
    limits: tuple[float, float] | None,
) -> dict[int, Transitions]:
    layout, batches = space.layout, {}
    horizon = math.inf if space.functions.domain.discounted else space.n_stages
    for index, own in by_agent(log, encoder, n_agents, horizon, names).items():
        columns = [
            own.step,
            layout.played(layout.states(own.x), own.action),
            own.action,
            own.reward,
        ]
        if own.next_x is not None:
            columns += [layout.states(own.next_x), ~own.terminated]
            columns += [] if own.next_legal is None else [own.next_legal]
        batches[index] = Transitions.of(*columns)
    if limits:
        allowed = (limits[0] <= log.rewards) & (log.rewards <= limits[1])
        check_rows("rewards", allowed, log.rewards, f"within the reward_limits {limits}")
    return batches
