"""The deep team's learners and server, put together. It loads torch, and so is imported late."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch

from fedgym.agents.averaging import AveragingParts
from fedgym.agents.deep.choices import Choices
from fedgym.agents.deep.inputs import Inputs
from fedgym.agents.deep.learner import Explorer, RowsLearner, WeightsLearner
from fedgym.agents.deep.messages import (
    GOES_ON,
    LAST,
    MOST_CHANGE,
    TERMINATES,
    SiteUpdate,
    Trajectory,
)
from fedgym.agents.deep.network import Network
from fedgym.agents.deep.replay import MOST_BYTES, MOST_ROWS, Recording
from fedgym.agents.deep.server import RowsServer, WeightsServer
from fedgym.agents.deep.settings import SETTINGS
from fedgym.agents.deep.training import Trainer
from fedgym.agents.deep.weights import seeded
from fedgym.agents.method import Method
from fedgym.agents.served import SiteLearner, SiteServer, UploadRules, check_array
from fedgym.core import checks
from fedgym.core.observations import Encoder
from fedgym.core.randomness import child_seed, generator
from fedgym.core.types import Tree, Unchecked
from fedgym.federation.privacy import Noise
from fedgym.federation.seams import Link
from fedgym.federation.traffic import size_of
from fedgym.storage import state
from fedgym.storage.migrations import networks

MOST_CHOICES = 10_000  # D·L
LARGEST_REWARD = 1e15  # Adam squares gradients of 1/reward, in single precision


class DeepQLearning(Method):
    """Learners that share their rows, or their weights.

    Args:
        encoder: The user's torch module, if any.
        knows_images: Whether they are stored as bytes, and with no such module get a CNN.
        capacity: Of a replay buffer, in rows.
    """

    snapshot = staticmethod(state.snapshot)  # for the migration, which lies below `state`

    def __init__(
        self, layout: Encoder, discount: float, exploration: object, beta: object, n_agents: int,
        seed: int, share: str = "rows", encoder: Unchecked = None, device: Unchecked = "cpu",
        capacity: int | None = None, parts: AveragingParts | None = None, knows_images: bool = True,
    ) -> None:  # fmt: skip
        rules = "optimism", "thompson", "greedy", "pessimism"
        self.exploration = checks.choice("exploration, for the deep team,", exploration, rules)
        self.beta = checks.number("beta, for the deep team,", 1.0 if beta is None else beta)
        self.caution = self.beta * (exploration == "pessimism")
        self.layout, self.discount, self.n_agents, self.seed = layout, discount, n_agents, seed
        self.shares_rows = checks.choice("share", share, ("rows", "weights")) == "rows"
        self.alpha, self.parts = 2.0 if self.shares_rows else 10.0, parts or AveragingParts.of(1)
        self.fits_in_turn = not self.shares_rows  # networks that were fitted apart average badly
        limits = np.clip(
            layout.task.reward_limits or (-np.inf, np.inf), -LARGEST_REWARD, LARGEST_REWARD
        )
        self.reward_limits: tuple[float, float] = tuple(limits.tolist())
        self.choices = Choices(layout.task.action_space)
        fits_bytes = all(np.can_cast(leaf.dtype, np.uint8) for leaf in layout.leaves)
        layout.in_bytes = knows_images and fits_bytes
        self.dtype = np.dtype(np.uint8 if layout.in_bytes else np.float32)
        checks.integer("the number of actions", self.choices.exists.size, high=MOST_CHOICES)
        row_bytes = len(layout.sizes) * self.dtype.itemsize + self.choices.exists.size + 40
        capacity = min(MOST_ROWS, MOST_BYTES // row_bytes) if capacity is None else capacity
        self.capacity = checks.integer("buffer_size", capacity, low=100)
        with seeded(child_seed(seed, "network"), torch.device("cpu")):
            inputs = Inputs(layout, encoder, convolves=knows_images)
            self.first = Network(inputs, self.choices.exists.shape).eval()
        try:
            self.first.to(device)
        except (RuntimeError, AssertionError, TypeError) as error:
            raise ValueError(f"device {device!r} cannot be used: {error}") from error
        self.upload_rules = (RowsRules if self.shares_rows else UpdateRules)(self)

    def new_learner(self, index: int, seed: int, noise: Noise | None) -> SiteLearner:
        explores = self.exploration in ("optimism", "thompson")
        shape, rng = self.choices.exists.shape, generator(seed, "exploring", index)
        explorer = Explorer(self.beta * explores, shape, samples=self.exploration == "thompson")
        parts = self.choices, self.new_recording(), explorer, self.caution, rng
        if self.shares_rows:
            return RowsLearner(*parts).starting_from(self.first)
        return WeightsLearner(*parts).starting_from(self._trainer(generator(seed, "replay", index)))

    def new_aggregator(self) -> SiteServer:
        if self.shares_rows:
            return RowsServer(self._trainer(generator(self.seed, "replay")))
        n_head = self.first.q.numel()
        return WeightsServer(self.first.weights(), n_head, self.parts.rule, self.n_agents)

    def wrap(self, link: Link, learner: SiteLearner, index: int) -> Link:
        return self.parts.wrap(link, index, self.seed)

    def new_recording(self) -> Recording:
        return Recording(self.choices, self.dtype)

    def upgraded(self, stored: Tree) -> Tree:
        return networks.upgraded(stored, self)

    def _trainer(self, rng: np.random.Generator) -> Trainer:
        return Trainer(self.first, self.discount, self.caution, self.capacity, rng)


class RowsRules(UploadRules[Trajectory]):
    def __init__(self, method: DeepQLearning) -> None:
        self.method = method

    def check(self, data: Tree) -> None:
        if type(data) is not Trajectory:
            raise ValueError(f"data must be a Trajectory, got {type(data).__name__}")
        n, exists, sizes = np.size(data.kind), self.method.choices.exists, self.method.layout.sizes
        check_array("kind", data.kind, (n,), np.int64, LAST, TERMINATES)
        check_array("x", data.x, (n, len(sizes)), self.method.dtype.type)
        check_array("legal", data.legal, (n, *exists.shape), np.bool_)
        check_array("levels", data.levels, (n, len(exists)), np.int64, 0, exists.shape[1] - 1)
        check_array("explores", data.explores, (n,), np.bool_)
        check_array("reward", data.reward, (n,), np.float64, *self.method.reward_limits)
        labels = data.x[:, sizes > 0]
        is_outside = (labels != np.floor(labels) % sizes[sizes > 0]).any()
        if not data.n_samples or data.kind[-1] == GOES_ON or is_outside:
            raise ValueError(
                "a trajectory must have a step, an end, and observations in their space"
            )

    def pieces(self, data: Trajectory, limit: int) -> Iterator[Trajectory]:
        """Each ends with the row that the next begins with, unless that terminates."""
        n, start = len(data.kind), 0
        rows = max(2, n * (limit // 2) // size_of(data))
        while start + rows < n:
            yield (piece := data[start : start + rows])
            start += rows - (piece.kind[-1] == LAST)
        yield replace(data[start:], ends_log=data.ends_log)

    def meaning(self, data: Sequence[Trajectory]) -> dict[str, object]:
        task = self.method.layout.task
        return {"task": (task.observation_space, task.action_space), "shared": "rows"}


class UpdateRules(UploadRules[SiteUpdate]):
    def __init__(self, method: DeepQLearning) -> None:
        self.method, self.first = method, method.first.weights()
        self.limit = max(self.limit, 4 * size_of(self.first))

    def check(self, data: Tree) -> None:
        if type(data) is not SiteUpdate:
            raise ValueError(f"data must be a SiteUpdate, got {type(data).__name__}")
        check_array(
            "change", data.change, self.first.flat.shape, np.float32, -MOST_CHANGE, MOST_CHANGE
        )
        check_array("units", data.units, self.first.units.shape, np.float32)
        check_array("rewards", data.rewards, (3,), np.float64, *self.method.reward_limits)
        checks.integer("n_samples", data.n_samples, SETTINGS.least_steps, 10**9)
        means = slice(2, -len(self.method.layout.sizes))
        if np.delete(data.units, means).min() < 0 or not data.units[means.stop :].all():
            raise ValueError("units must have no spread below 0, and no deviation of 0")

    def pieces(self, data: SiteUpdate, limit: int) -> Iterator[SiteUpdate]:
        yield data

    def meaning(self, data: Sequence[SiteUpdate]) -> dict[str, object]:
        return {"task": len(self.first.flat), "shared": ("weights", self.method.seed)}
