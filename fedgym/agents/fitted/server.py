"""The server: it merges uploads and plans on all that it holds."""

from collections.abc import Collection

from fedgym.agents.fitted.data import Data
from fedgym.agents.fitted.planner import Planner
from fedgym.agents.fitted.policy import Policy


class Server:
    saved = ("data", "policy", "log")

    def __init__(self, planner: Planner, policy: Policy) -> None:
        self.planner, self.policy = planner, policy
        self.data: Data | None = None
        self.log: list[Data] = []  # kept where fits cannot be stored, to make them again

    @property
    def samples(self) -> int:
        return 0 if self.data is None else self.data.samples

    def exchange(self, upload: Data) -> Policy:
        """Lines 11 to 13 of Algorithm 1, and 13 to 19 of Algorithm 2. If it raises, nothing
        has changed."""
        data = self.merged_with(upload)
        self.data, self.policy = data, self.planner.plan(data, self.policy)
        if not self.planner.functions.portable:
            self.log.append(upload)
        return self.policy

    def merged_with(self, *uploads: Data) -> Data:
        held = () if self.data is None else (self.data,)
        return self.planner.space.combine([*held, *uploads], to_fit=True)

    def replay(self, versions: Collection[int]) -> dict[int, Policy]:
        """Plan again through the log, and return the policies of these versions."""
        log, self.log, self.data = self.log, [], None
        self.policy = self.planner.first_policy()
        policies = {0: self.policy}
        for upload in log:
            if self.exchange(upload).version in versions:
                policies[self.policy.version] = self.policy
        return policies
