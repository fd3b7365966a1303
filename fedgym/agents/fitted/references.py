"""The two ends between which a cooperative algorithm lies: never sharing, and sharing all."""

from collections.abc import Collection
from functools import cached_property

from fedgym.agents.federation.link import Direct, Link
from fedgym.agents.fitted import sizes
from fedgym.agents.fitted.data import Data
from fedgym.agents.fitted.policy import Policy
from fedgym.agents.fitted.server import Server
from fedgym.agents.fitted.settings import Alpha, Beta, Settings
from fedgym.agents.fitted.team import Team
from fedgym.agents.fitted.triggers import WidthTrigger
from fedgym.agents.fitted.updates import Holding, moves_from
from fedgym.agents.functions import FunctionsLike
from fedgym.core.checks import Array
from fedgym.core.task import Problem


class OwnServers(Team):
    """Each agent has a server of its own, `servers[m]`, which costs it no messages."""

    @cached_property
    def servers(self) -> list[Server]:
        return [Server(self.planner) for _ in range(self.n_agents)]

    def _link(self, index: int) -> Link[Data, Policy]:
        return Direct(self.servers[index], index)

    def _hand_in(self, senders: Collection[int]) -> None:
        for index in senders:
            self.clients[index].exchange(logged=True)


class Independent(OwnServers):
    """Agents that never share.

    Args:
        alpha: An agent refits when its Σ width² reaches this; by default after every episode.
    """

    quick = has_own_models = True

    def __init__(
        self, env: Problem, *, n_agents: int = 1, functions: FunctionsLike = "linear",
        alpha: Alpha = 0.0, beta: Beta = None, ridge: float | None = None,
        discount: float | None = None, seed: int | None = None,
    ) -> None:  # fmt: skip
        settings = Settings(functions, alpha=alpha, beta=beta, ridge=ridge, discount=discount)
        super().__init__(env, n_agents, seed, settings)
        self.trigger = WidthTrigger(self.alpha)


class Pooled(Team):
    """Agents that hold all data: each downloads before every episode and uploads after it."""

    why_no_network = "it stands for agents that see all data at once"

    def __init__(
        self, env: Problem, *, n_agents: int = 1, functions: FunctionsLike = "linear",
        beta: Beta = None, ridge: float | None = None, discount: float | None = None,
        seed: int | None = None,
    ) -> None:  # fmt: skip
        settings = Settings(functions, alpha=0.0, beta=beta, ridge=ridge, discount=discount)
        super().__init__(env, n_agents, seed, settings)
        self.trigger = WidthTrigger(0.0)

    def _link(self, index: int) -> Link[Data, Policy]:
        return self._counted(Direct(self.server, index))

    def _act(self, index: int, x: Array, legal: Array | None) -> int:
        client, policy = self.clients[index], self._next_policy(index)
        # A whole model is counted with the upload. An update must also bring the others' rows.
        if client.policy is not policy and moves_from(Holding.of(client.policy), policy):
            self.traffic.bytes += sizes.of_download(client.policy, policy)
        client.policy = policy
        return super()._act(index, x, legal)

    def _next_policy(self, index: int) -> Policy:
        return self.server.policy
