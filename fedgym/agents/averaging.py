"""What all teams that average have in common."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fedgym.agents.team import Team
from fedgym.core import checks
from fedgym.core.randomness import generator
from fedgym.core.task import Problem
from fedgym.core.types import Array
from fedgym.federation.aggregation import Averaging, Rule, mean, rule_of
from fedgym.federation.compression import Compressed, Compressor, Fault, Faulty
from fedgym.federation.loop import Client
from fedgym.federation.seams import Learner, Link

Aggregate = str | Rule
Faults = Mapping[int, Fault] | None


def envs_and_size(env: Problem | Sequence[Problem], n_agents: int) -> tuple[list[Problem], int]:
    """`env` as a list, and the team's size. A list of several envs makes an agent for each."""
    envs = list(env) if isinstance(env, Sequence) else [env]
    if not envs or (len(envs) > 1 and n_agents not in (1, len(envs))):
        raise ValueError(
            f"a list of envs must have one for each agent, got {len(envs)} for {n_agents} agents"
        )
    return envs, max(checks.integer("n_agents", n_agents), len(envs))


class AveragingParts(NamedTuple):
    rule: Rule
    compress: Compressor | None
    error_feedback: bool
    faulty: dict[int, Fault]

    @classmethod
    def of(
        cls, n_agents: int, aggregate: Aggregate = "mean", compress: Compressor | None = None,
        error_feedback: bool = True, faulty: Faults = None,
    ) -> "AveragingParts":  # fmt: skip
        if compress is not None and (not callable(compress) or isinstance(compress, type)):
            raise ValueError(
                "compress must be such as fedgym.Quantize(bits=3), fedgym.TopK(8) or a function, "
                f"got {compress!r}"
            )
        if error_feedback not in (True, False):
            raise ValueError(f"error_feedback must be True or False, got {error_feedback!r}")
        faulty = {} if faulty is None else faulty
        if not isinstance(faulty, Mapping) or not all(map(callable, faulty.values())):
            raise ValueError(
                f"faulty must be such as {{0: lambda update: -update}}, got {faulty!r}"
            )
        numbers = (checks.integer("a faulty agent's number", m, 0, n_agents - 1) for m in faulty)
        faults = dict(zip(numbers, faulty.values(), strict=True))
        return cls(rule_of(aggregate), compress, error_feedback, faults)

    @property
    def is_plain(self) -> bool:
        return self.rule is mean and self.compress is None and not self.faulty

    def wrap(self, link: Link, index: int, seed: int) -> Link:
        """A fault is applied after compression, so that no compressor can soften it."""
        if index in self.faulty:
            link = Faulty(link, self.faulty[index])
        if self.compress is not None:
            rng = generator(seed, "compression", index)
            link = Compressed(link, self.compress, rng, self.error_feedback)
        return link


class AveragingTeam(Team):
    """Every `sync_period` steps all agents upload an update, and download the server's parameters.

    Args:
        sync_period: The steps of each agent between two syncs.
        aggregate: "mean", "median", "trimmed_mean", "geometric_median", or a function from the
            updates [K, n] and their weights [K, n] to one update [n].
        compress: `fedgym.Quantize(bits)`, `fedgym.TopK(k)`, or a function from an update [n] and a
            NumPy generator to what arrives [n] and its number of bits.
        error_feedback: Whether the compression error is added to the agent's next update.
        faulty: A dict from an agent's number to a function that changes each of its updates.
    """

    synchronous = True
    emphasis = 0.0  # see `aggregation.importance`
    server: Averaging
    parts: AveragingParts

    @property
    def sync_period(self) -> int:
        return self._sync_period

    @sync_period.setter
    def sync_period(self, steps: int) -> None:
        self._sync_period = checks.integer("sync_period", steps, high=2**62)  # Numba counts to it

    @abstractmethod
    def first_parameters(self) -> Array:
        """Those that every learner starts from."""

    def new_aggregator(self) -> Averaging:
        return Averaging(self.first_parameters(), self.parts.rule, self.emphasis)

    def wrap(self, link: Link, learner: Learner, index: int) -> Link:
        return self.parts.wrap(link, index, self.seed)

    def trigger(self, client: Client) -> bool:
        """Whether every agent has made `sync_period` steps since the last sync."""
        period = self.sync_period  # the last agent is most often behind, so it is asked first
        return client.samples == period and all(c.samples >= period for c in reversed(self.clients))
