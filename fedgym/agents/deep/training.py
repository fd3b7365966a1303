"""Q-learning from a replay buffer: at the server if rows are shared, and else at each site.

    Q(s, a) ← r + γ·max Q(s′, ·)          on the reward alone
    H(s, a) ← r + γ⁷·max H(s′, ·)         the same in haste, so that a wasted step shows
    U(s, a) ← γ_U·max (w + U)(s′, ·)      on the widths alone, so the rewards' units do not matter
    w(s, a) ← 0                           by guessing its waves

After an episode's end U takes its mean, so neither dying nor idling earns it anything.
"""

import math

import numpy as np
import torch

from fedgym.agents.deep.messages import GOES_ON, LAST, TERMINATES, Trajectory, Weights
from fedgym.agents.deep.network import Network
from fedgym.agents.deep.replay import Replay
from fedgym.agents.deep.settings import SETTINGS
from fedgym.agents.deep.weights import as_arrays, as_tensors, seeded
from fedgym.core.threads import one_torch_thread
from fedgym.core.types import Array, Tree

SETTLING = 32  # updates after a log, for each step of the horizon


def chosen(values: Array, levels: Array) -> Array:
    """The value [...] of an action: the mean of `values` [..., D, L] at its `levels` [..., D]."""
    return np.take_along_axis(values, levels[..., None], -1)[..., 0].mean(axis=-1)


def returns(
    values: Array, blocks: dict[str, Array], discount: float, gap: float,
    bounds: tuple[float, float] = (-np.inf, np.inf), after_the_end: float = 0.0,
    bonus: Array | float = 0.0,
) -> Array:  # fmt: skip
    """The targets [T, n] of n blocks of T + 1 rows, from their values [T + 1, n, D, L].

    They are λ-returns (Peng and Williams 1996). What an exploring action fell short of the best is
    not held against the steps before it (Harutyunyan et al. 2016), and halves λ. A worse action
    loses `gap` times its shortfall (Baird 1995).
    """
    kind, played, explores = blocks["kind"], blocks["levels"], blocks["explores"]
    with_bonus = values + bonus
    best = np.where(blocks["legal"], with_bonus, -np.inf).argmax(axis=-1)
    value = chosen(with_bonus, best).clip(*bounds)
    shortfall = np.maximum(value - chosen(with_bonus, played), 0)
    future = np.where(kind[:-1] == TERMINATES, after_the_end, value[1:])
    targets = blocks["reward"][:-1] + discount * future - gap * shortfall[:-1]
    expected = chosen(values, played) + (1 - gap) * shortfall * ~explores
    traces = SETTINGS.trace * (1 - explores * (best != played).mean(axis=-1) / 2) * (kind != LAST)
    traces = discount * traces[1:] * (kind[:-1] == GOES_ON)
    for t in reversed(range(len(targets) - 1)):
        targets[t] += traces[t] * (targets[t + 1] - expected[t + 1])
    return targets


class Trainer:
    """It trains `online`, which `average` follows slowly. LayerNorm stands in for a target network.

    Args:
        caution: For pessimism: backups use Q − caution·std(Q)·width.

    Attributes:
        units: `Network.units` as measured on its own data. The networks use them if `sets_units`.
    """

    saved = ("replay", "rng", "networks", "adam", "units", "sets_units", "owed", "updates")
    sets_units, updates_per_step = True, SETTINGS.updates_per_step

    def __init__(
        self,
        first: Network,
        discount: float,
        caution: float,
        capacity: int,
        rng: np.random.Generator,
    ) -> None:
        self.online, self.average = first.copy(), first.copy()
        self.discount = discount
        self.caution = caution
        self.replay = Replay(capacity)
        self.rng = rng
        q, u, *rest = self.online.parameters()
        groups = [{"params": each} for each in ([q], [u], rest)]
        self.optimiser = torch.optim.Adam(groups, fused=True)
        self.units, self.owed, self.updates = first.weights().units.copy(), 0.0, 0

    def learn(self, rows: Trajectory) -> None:
        self.replay.add(rows)
        _, mean, variance = self.replay.moments
        self.units[2:] = np.append(mean, variance**0.5 + 1e-6 * abs(mean) + 1e-12)
        self.owed += self.updates_per_step * rows.n_samples
        if rows.ends_log:
            self.owed = max(self.owed, SETTLING * max(1 / (1 - self.discount), 30))
        total = self.owed
        with one_torch_thread(), seeded(self.updates, self.online.units.device):  # for dropout
            while n := min(int(self.owed), SETTINGS.updates_per_backup):
                # After a log the rate falls to 0, or noise would pick the actions.
                self._train(n, len(rows.x), self.owed / total if rows.ends_log else 1.0)
                self.owed -= n

    def _train(self, updates: int, new: int, rate: float) -> None:
        """Work out the targets of some blocks, and then take so many steps towards them."""
        self._adopt_units()
        n_blocks = updates * SETTINGS.batch // SETTINGS.block
        places, kind, weights = self.replay.blocks(self.rng, n_blocks, SETTINGS.block, new)
        if not (steps := kind[:-1] != LAST).any():
            return
        columns = self.replay.columns
        blocks = {name: column[places] for name, column in columns.items() if name != "x"}
        rows = places[:-1][steps]
        targets, errors = self._targets(places, blocks | {"kind": kind}, steps)
        self.replay.prioritise(rows, errors)
        mean_reward = np.abs(blocks["reward"][:-1][steps]).mean()
        spreads = max(targets[0].std(), mean_reward), targets[2].std() + 0.03
        smoothing = min(1, updates / 100)
        self.units[:2] += (spreads - self.units[:2]) * (smoothing if self.units[0] else 1)
        for_q = weights * np.where(blocks["explores"][:-1], SETTINGS.explored_weight, 1)
        weights = np.array(np.broadcast_arrays(for_q, for_q, weights))[:, steps]
        self._fit(rows, targets, weights / weights.mean(axis=1, keepdims=True), updates, rate)
        self.updates += updates
        self._move_average(updates)
        self._adopt_units()

    def _targets(
        self, places: Array, blocks: dict[str, Array], steps: Array
    ) -> tuple[Array, Array]:
        """The targets [3, n] of Q, H and U at the blocks' `steps`, and Q's absolute TD errors."""
        distinct, of_row = np.unique(places, return_inverse=True)
        scores = self.online.scores(self.replay.columns["x"][distinct])
        q, hasty, u, w = (each[of_row] for each in scores)
        of_q = self._rewarded(q, w, blocks, self.discount)
        of_hasty = self._rewarded(hasty, w, blocks, self.discount**SETTINGS.haste)
        w = w - chosen(w, blocks["levels"])[:-1][steps].mean()  # a constant would only add to U
        unpaid = blocks | {"reward": 0 * blocks["reward"], "explores": np.ones(places.shape, bool)}
        of_u = returns(
            u, unpaid, SETTINGS.curiosity_discount, SETTINGS.curiosity_gap,
            after_the_end=(u + w).max(axis=-1).mean(), bonus=w,
        )  # fmt: skip
        errors = np.abs(of_q - chosen(q, blocks["levels"])[:-1])
        return np.array([of_q, of_hasty, of_u])[:, steps], errors[steps]

    def _rewarded(
        self, values: Array, w: Array, blocks: dict[str, Array], discount: float
    ) -> Array:
        """Returns on the rewards. Pessimism takes no value below the least that is possible."""
        least, most = self.replay.value_bounds(discount)
        penalty = np.minimum(self.caution * self.units[0] * w, np.maximum(values - least, 0))
        return returns(values, blocks, discount, SETTINGS.gap, (least, most), bonus=-penalty)

    @torch.inference_mode(False)  # and so with gradients, also inside a caller's `no_grad`
    def _fit(self, rows: Array, targets: Array, weights: Array, updates: int, rate: float) -> None:
        """Gradient steps. The losses and the last layers' rates are scaled by the targets' std."""
        network, columns = self.online, self.replay.columns
        spreads = np.where(self.units[:2] > 0, self.units[:2], 1).astype(float)
        for group, unit in zip(self.optimiser.param_groups, [*spreads, 1], strict=True):
            group.update(lr=float(rate * SETTINGS.learning_rate * unit), eps=float(1e-8 / unit))
        scales = np.sqrt(weights.T) / spreads[[0, 0, 1]]
        network.train()
        for batch in np.array_split(self.rng.permutation(len(rows)), min(updates, len(rows))):
            values, errors = network(network.tensor(columns["x"][rows[batch]]))
            played = network.tensor(columns["levels"][rows[batch], :, None]).long()
            values = values.take_along_dim(played[:, None], -1).mean((2, 3))
            misses = (values - network.tensor(targets[:, batch].T)) * network.tensor(scales[batch])
            loss = misses.square().sum(1).mean() + 2 * errors.gather(2, played).mean()
            self.optimiser.zero_grad()
            loss.backward()
            self.optimiser.step()
        network.eval()

    @torch.no_grad()
    def _move_average(self, updates: int) -> None:
        rate = max(SETTINGS.average_rate, min(1, 10 / self.updates))
        for own, leading in zip(self.average.trained(), self.online.trained(), strict=True):
            own.lerp_(leading, 1 - math.pow(1 - rate, updates))

    def _adopt_units(self) -> None:
        if self.sets_units:
            self.set_units(self.units)

    def set_units(self, units: Array) -> None:
        for network in (self.online, self.average):
            network.units.copy_(network.tensor(units))

    @property
    def networks(self) -> list[Weights]:
        return [self.online.weights(), self.average.weights()]

    @networks.setter
    def networks(self, stored: list[Weights]) -> None:
        for network, weights in zip((self.online, self.average), stored, strict=True):
            network.load(weights)

    @property
    def adam(self) -> Tree:
        return as_arrays(self.optimiser.state_dict()["state"])

    @adam.setter
    def adam(self, stored: Tree) -> None:
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": as_tensors(stored)})
