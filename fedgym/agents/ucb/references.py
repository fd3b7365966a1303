"""The two ends between which a cooperative algorithm lies: never sharing, and sharing all."""

from typing import Any

from fedgym.agents.base import arguments_of
from fedgym.agents.ucb.algorithms import Beta
from fedgym.agents.ucb.live import LiveTeam
from fedgym.agents.ucb.team import Team
from fedgym.core.checks import Array
from fedgym.core.threads import one_thread


class _Reference(Team):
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
        super().__init__(**arguments_of(locals()))


class Independent(_Reference, LiveTeam):
    """Agents that never share. Each refits on its own data after every episode."""


class Pooled(_Reference):
    """Agents that hold all data: each downloads before every episode and uploads after it."""

    def _act(self, index: int, x: Array, legal: Array | None) -> int:
        self.clients[index].policy = self.server.policy
        return super()._act(index, x, legal)

    def _end_episode(self, index: int) -> None:
        client = self.clients[index]
        if upload := client.unsent():
            with one_thread():
                client.receive(self.server.exchange(upload))
            self.traffic.count(upload, client.policy)
