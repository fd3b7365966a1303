"""The two ends between which a cooperative algorithm lies: never sharing, and sharing all."""

from functools import cached_property

from fedgym.agents.algorithms import Published
from fedgym.agents.federation import Alpha, Beta
from fedgym.agents.functions import FunctionsLike
from fedgym.core.task import Problem
from fedgym.core.types import Array, Tree
from fedgym.federation.link import Counted
from fedgym.federation.seams import Aggregator, Learner, Link, Upload
from fedgym.federation.traffic import size_of


class Independent(Published):
    """Agents that never share. Each has a server of its own, which costs it no messages.

    Args:
        alpha: An agent refits when its Σ width² reaches this; by default after every episode.
    """

    why_no_network = "it has no server to talk to"

    def __init__(
        self, env: Problem, *, n_agents: int = 1, functions: FunctionsLike = "linear",
        alpha: Alpha = 0.0, beta: Beta = None, ridge: float | None = None,
        discount: float | None = None, seed: int | None = None,
    ) -> None:  # fmt: skip
        super().__init__(
            env, n_agents=n_agents, functions=functions, alpha=alpha, beta=beta, ridge=ridge,
            download_on_join=False, discount=discount, seed=seed,
        )  # fmt: skip
        self.has_own_models = True

    @cached_property
    def servers(self) -> list[Aggregator]:
        return [self.new_aggregator() for _ in range(self.n_agents)]

    @cached_property
    def _links(self) -> list[Link]:
        return list(self._lines)

    def wrap(self, link: Link, learner: Learner, index: int) -> Link:
        return link


class Halves(Counted):
    """A download before an episode and the upload after it count as one exchange."""

    lacked = 0  # the bytes of the download

    def exchange(self, upload: Upload) -> Tree:
        delta = self.link.exchange(upload)
        if upload.data is None:
            self.lacked = size_of(delta)
        elif delta:  # the larger download stands for both: a whole model would be counted twice
            self.traffic.add(size_of(upload.data), max(size_of(delta), self.lacked))
            self.lacked = 0
        return delta


class Pooled(Published):
    """Agents that hold all data: each downloads before every episode and uploads after it."""

    why_no_network = "it stands for agents that see all data at once"

    def __init__(
        self, env: Problem, *, n_agents: int = 1, functions: FunctionsLike = "linear",
        beta: Beta = None, ridge: float | None = None, discount: float | None = None,
        seed: int | None = None,
    ) -> None:  # fmt: skip
        super().__init__(
            env, n_agents=n_agents, functions=functions, alpha=0.0, beta=beta, ridge=ridge,
            download_on_join=False, discount=discount, seed=seed,
        )  # fmt: skip

    @cached_property
    def _links(self) -> list[Link]:
        return [Halves(line, self.traffic) for line in self._lines]

    def _act(self, index: int, x: Array, legal: Array | None) -> int:
        if not self.clients[index].in_episode:
            self.join(index)
        return super()._act(index, x, legal)

    def _probabilities(self, index: int, x: Array, legal: Array | None, step: int | None) -> Array:
        step = self.learners[index].step if step is None else step
        return self._learner(None).probabilities(x, legal, step)
