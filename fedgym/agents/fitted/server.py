"""The server: it adds each upload to its memory, and plans on all that it holds."""

from collections.abc import Collection

from fedgym.agents.federation.link import Site, Upload
from fedgym.agents.fitted.data import Data
from fedgym.agents.fitted.planner import Planner
from fedgym.agents.fitted.policy import Policy
from fedgym.core.threads import one_thread


class Server:
    """Lines 11 to 13 of Algorithm 1, and 13 to 19 of Algorithm 2.

    Attributes:
        held: The id of each site's last upload. A site sends no other until that is answered.
        log: All uploads, where fits cannot be stored and a checkpoint must make them again.
    """

    saved: tuple[str, ...] = ("memory", "policy", "log", "held")

    def __init__(self, planner: Planner) -> None:
        self.planner, self.policy = planner, planner.first_policy
        self.memory = planner.empty_memory()
        self.held: dict[Site, str] = {}
        self.log: list[tuple[Site, Data, bool]] = []

    @property
    def samples(self) -> int:
        return self.memory.samples

    def receive(self, site: Site, upload: Upload[Data]) -> None:
        if upload.data is not None and self.held.get(site) != upload.id:
            self.learn(site, upload.data, bool(upload.logged))
            self.held[site] = upload.id

    def __copy__(self) -> "Server":
        """A server that can learn on without changing this one."""
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        other.held, other.log = dict(self.held), list(self.log)
        return other

    def reply(self, site: Site, held: Policy) -> Policy:
        return self.policy

    def learn(self, site: Site, data: Data, thorough: bool = False) -> None:
        """If it raises, nothing has changed."""
        with one_thread():
            memory = self.memory.add(site, data)
            self.memory, self.policy = memory, self.planner.plan(memory, self.policy, thorough)
        if not self.planner.space.functions.portable:
            self.log.append((site, data, thorough))

    def replay(self, versions: Collection[int]) -> dict[int, Policy]:
        """Plan again through the log, and return the policies of these versions."""
        log, self.log = self.log, []
        self.memory, self.policy = self.planner.empty_memory(), self.planner.first_policy
        policies = {0: self.policy}
        for entry in log:
            self.learn(*entry)
            if self.policy.version in versions:
                policies[self.policy.version] = self.policy
        return policies
