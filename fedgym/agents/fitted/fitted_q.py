"""Fitted Q-learning at the server: value iteration by gradient steps, on all that it holds."""

import math
from collections.abc import Sequence
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from fedgym.agents.exploration.base import Exploration, backed_up
from fedgym.agents.fitted.data import Transitions
from fedgym.agents.fitted.memory import Memory
from fedgym.agents.fitted.policy import Policy, Stage
from fedgym.agents.fitted.rewards import Rewards
from fedgym.agents.fitted.scores import Scores
from fedgym.agents.functions.base import Constant
from fedgym.agents.functions.q_network import QNetwork, QValues, duelling
from fedgym.core.checks import Array
from fedgym.core.randomness import generator
from fedgym.core.threads import one_torch_thread

if TYPE_CHECKING:
    from torch import Tensor

RETURN_STEPS = 3
BATCH = 128
UPDATES_PER_SAMPLE = 0.5
TARGET_PERIOD = 25  # updates between copies of the target network
LEARNING_RATE = 2e-3
SETTLING = 4  # in effective horizons, after which γⁿ is 2%
SCORED_AT_ONCE = 8192


class Returns(NamedTuple):
    """For each row: the rewards of up to n steps, the row that they end in, and what follows."""

    reward: Array
    last: Array
    weight: Array


def fitted_q_learning(
    memory: Memory,
    exploration: Exploration,
    last: Policy,
    draft: Policy,
    reckoned: Rewards,
    discount: float,
    thorough: bool,
) -> tuple[Stage]:
    """Q(s, a) → Σ γⁱr + γⁿ·(Q̄ + bonus)(s′, a′), with a′ the best under Q + bonus (double Q).

    Q̄ + bonus is clipped to the values there can be: else a bonus would outweigh staying alive.
    The network learns rewards of size 1.

    Args:
        thorough: The rows end with a log, from which the values must settle now.
    """
    size, bounds = reckoned.size, reckoned.bounds / reckoned.size / (1 - discount)
    space, rows, old = memory.space, memory.rows, last.stages[0]
    functions, layout = cast(QNetwork, space.functions), space.layout
    x = space.features(layout.inputs(rows.played), draft.scaling)
    heads = space.by_head(rows.action)
    widths = tuple(functions.width(x[own], rows.count[own]) for own in heads)
    samples = tuple(float(rows.count[own].sum()) for own in heads)
    bonus, next_x = _bonuses(
        memory, exploration, draft, Stage((Constant(0.0),) * len(heads), widths, samples)
    )
    rewards = (rows.reward / rows.count - (draft.offset or 0)) / size
    # A log's later steps are another policy's, and counted rows are in no order of play.
    logged = len(rewards) if thorough else getattr(old.fits[0], "logged", None)
    n = 1 if layout.n_states else RETURN_STEPS
    returns = n_step_returns(rows, rewards, discount, n, logged or 0)

    rng = generator(functions.domain.seed, "replay", draft.version)
    rates = learning_rates(sum(samples) - sum(old.samples), discount, thorough)
    batches = rng.choice(len(x), (len(rates), BATCH), p=rows.count / rows.count.sum())
    layers = getattr(old.fits[0], "layers", None) or functions.first_layers()
    gain = math.sqrt(layout.row_size)
    columns = gain * x[:, : layout.dim], rows.action, returns.reward, returns.weight
    ahead = gain * next_x[returns.last], bonus[returns.last] / size
    with one_torch_thread() as torch, torch.enable_grad():
        layers = _trained(torch, layers, [*columns, *ahead], batches, rates, bounds)
    return (Stage((QValues(layers, gain, size, logged),), widths, samples),)


def learning_rates(new_samples: float, discount: float, thorough: bool) -> Array:
    """One for each update. Where they are the last, they fall, or noise would pick the actions."""
    n_updates = math.ceil(UPDATES_PER_SAMPLE * new_samples)
    if not thorough:
        return np.full(n_updates, LEARNING_RATE)
    to_settle = round(SETTLING / (1 - discount)) * TARGET_PERIOD  # a copy looks one step further
    return np.linspace(LEARNING_RATE, 0, max(n_updates, to_settle), endpoint=False)


def n_step_returns(
    rows: Transitions, rewards: Array, discount: float, n: int, logged: int = 0
) -> Returns:
    """A row follows the one before if it starts where that ended, and both come after `logged`."""
    assert rows.next_state is not None
    assert rows.continues is not None
    joins = (rows.next_state[:-1] == rows.played[1:]).reshape(len(rewards) - 1, rows.played[0].size)
    goes_on = np.append(joins.all(axis=1), False) & rows.continues
    goes_on[:logged] = False
    total, last, weight = rewards.copy(), np.arange(len(rewards)), np.full(len(rewards), discount)
    for _ in range(n - 1):
        more = goes_on[last]
        last = last + more
        total += more * weight * rewards[last]
        weight[more] *= discount
    return Returns(total, last, weight * rows.continues[last])


def _bonuses(
    memory: Memory, exploration: Exploration, draft: Policy, zero: Stage
) -> tuple[Array, Array]:
    """What the way to explore adds to Q at each next state, −∞ where illegal; and their inputs."""
    space, rows, bonuses, inputs = memory.space, memory.rows, [], []
    assert rows.next_state is not None
    for start in range(0, len(rows.step), SCORED_AT_ONCE):
        scores = Scores(space, draft, 0, rows.next_state[start : start + SCORED_AT_ONCE], zero)
        bonuses.append(backed_up(exploration, scores))
        inputs.append(scores.features[:, : space.layout.dim].copy())
    legal = True if rows.next_legal is None else rows.next_legal
    return np.where(legal, np.vstack(bonuses), -np.inf), np.vstack(inputs)


def _trained(
    torch: ModuleType,
    start: Sequence[Array],
    columns: Sequence[Array],
    batches: Array,
    rates: Array,
    bounds: Array,
) -> tuple[Array, ...]:
    functional, to_q = torch.nn.functional, torch.tensor(duelling(len(start[-1]) - 1))

    def q(layers: Sequence["Tensor"], x: "Tensor") -> "Tensor":
        for matrix, bias in zip(layers[:-2:2], layers[1:-2:2], strict=True):
            x = functional.layer_norm(torch.addmm(bias, x, matrix), bias.shape).relu_()
        return torch.addmm(layers[-1], x, layers[-2]) @ to_q

    layers = [torch.tensor(each, requires_grad=True) for each in start]
    adam = torch.optim.Adam(layers, fused=True)
    # Between two copies the target network is fixed, so their batches share one pass.
    for first in range(0, len(batches), TARGET_PERIOD):
        chosen = batches[first : first + TARGET_PERIOD]
        adam.param_groups[0]["lr"] = rates.item(first)
        x, action, reward, weight, next_x, bonus = (
            torch.from_numpy(each[chosen].astype(np.float32)) for each in columns
        )
        with torch.no_grad():
            frozen = q(layers, next_x.flatten(0, 1)).reshape(bonus.shape) + bonus
            frozen = frozen.clamp(*bounds.tolist())
        for i in range(len(chosen)):
            with torch.no_grad():
                best = (q(layers, next_x[i]) + bonus[i]).argmax(1, keepdim=True)
                target = reward[i] + weight[i] * frozen[i].gather(1, best)[:, 0]
            played = q(layers, x[i]).gather(1, action[i].long()[:, None])[:, 0]
            adam.zero_grad()
            functional.mse_loss(played, target).backward()
            adam.step()
    return tuple(each.detach().numpy() for each in layers)
