"""The two ends between which a cooperative algorithm lies: never sharing, and sharing all."""

from typing import Any

from fedgym.agents.base import arguments_of
from fedgym.agents.fitted.algorithms import Beta
from fedgym.agents.fitted.server import Server
from fedgym.agents.fitted.team import FrozenTeam
from fedgym.core.checks import Array


class Independent(FrozenTeam):
    """Agents that never share: each is its own server.

    Args:
        alpha: An agent refits when its Σ width² reaches this; by default after every episode.
    """

    def __init__(
        self,
        env: Any,
        *,
        n_agents: int = 1,
        functions: Any = "linear",
        alpha: float | str | None = 0.0,
        beta: Beta = None,
        ridge: float | None = None,
        discount: float | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(**arguments_of(locals()))
        self.servers = [Server(self.planner, client.policy) for client in self.clients]

    def exchange(self, index: int) -> None:
        if unsent := self.clients[index].unsent():
            self.clients[index].receive(self.servers[index].exchange(unsent))


class Pooled(FrozenTeam):
    """Agents that hold all data: each downloads before every episode and uploads after it."""

    def __init__(
        self,
        env: Any,
        *,
        n_agents: int = 1,
        functions: Any = "linear",
        beta: Beta = None,
        ridge: float | None = None,
        discount: float | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(alpha=0.0, **arguments_of(locals()))

    def _act(self, index: int, x: Array, legal: Array | None) -> int:
        self.clients[index].policy = self.server.policy
        return super()._act(index, x, legal)
