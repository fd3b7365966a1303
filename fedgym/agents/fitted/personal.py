"""A server that gives each site a model of its own, and learns how much the sites differ."""

from dataclasses import replace
from typing import cast

from fedgym.agents import state
from fedgym.agents.federation.link import Site
from fedgym.agents.fitted.data import Data
from fedgym.agents.fitted.hierarchy import ALIKE
from fedgym.agents.fitted.memory import Memory
from fedgym.agents.fitted.planner import Planner, has_grown
from fedgym.agents.fitted.planning import futures
from fedgym.agents.fitted.policy import Policy
from fedgym.agents.fitted.server import Server
from fedgym.agents.fitted.sited import Sited
from fedgym.agents.fitted.space import FunctionSpace
from fedgym.agents.fitted.strength import error_saved, likeliest
from fedgym.agents.functions import Tabular
from fedgym.core.codec import Tree
from fedgym.core.threads import one_thread


def check_can_be_personal(space: FunctionSpace) -> None:
    functions = space.functions
    stock = isinstance(functions, Tabular) or functions.learns_from_sums
    if not (stock and functions.portable):
        raise ValueError(
            f"personal=True needs the tabular class or a least-squares one, such as linear, "
            f"quadratic or kernel, got {type(functions).__name__}"
        )


class PersonalServer(Server):
    """Its own policy is the shared part, from which a new site starts.

    Attributes:
        likeliest: The λ of greatest marginal likelihood.
        error_saved: What the sites' own fits have saved over the shared one, on data that neither
            had seen. While it is below 0, everything is shared.
    """

    saved = ("likeliest", "error_saved", "stored_sites", "thorough")

    def __init__(self, planner: Planner) -> None:
        super().__init__(planner)
        self.sites: dict[Site, Memory] = {}
        self.likeliest, self.error_saved = ALIKE, 0.0
        self._known: dict[object, Tree] = {}
        self.thorough = False

    @property
    def strength(self) -> float:
        """The λ in use."""
        return ALIKE if self.error_saved < 0 else self.likeliest

    @property
    def shares_all(self) -> bool:
        return self.strength == ALIKE

    @property
    def stored_sites(self) -> dict[Site, Tree]:
        return {site: state.snapshot(own) for site, own in self.sites.items()}

    @stored_sites.setter
    def stored_sites(self, stored: dict[Site, Tree]) -> None:
        self.sites = {site: self.planner.empty_memory() for site in stored}
        for site, own in self.sites.items():
            state.restore(own, stored[site])

    def __copy__(self) -> "PersonalServer":
        other = cast(PersonalServer, super().__copy__())
        other._known = dict(self._known)
        return other

    def learn(self, site: Site, data: Data, thorough: bool = False) -> None:
        planner, last = self.planner, self.policy
        with one_thread():
            saved = self.error_saved + self._saved_on(site, data)
            memory = self.memory.add(site, data)
            own = self.sites.get(site, planner.empty_memory()).add(site, data)
            sites = self.sites | {site: own}
            draft, reckoned = planner.draft(memory, last, 1 if self.shares_all else len(sites))
            known = dict(self._known) if draft.scaling is last.scaling else {}
            seen = Sited(memory, sites, None, self.likeliest, known)
            if len(sites) > 1 and (thorough or has_grown(self.memory.samples, memory.samples)):
                stages = futures(seen, planner.exploration, last, reckoned.bounds, planner.discount)
                seen.strength = likeliest(stages, draft, self.likeliest)
            shares_all = seen.strength == ALIKE or saved < 0
            if not (shares_all and self.shares_all):  # what clients hold cannot be updated
                draft = replace(draft, since=draft.version)
            self.policy = planner.fitted(
                draft, reckoned, memory if shares_all else seen, last, thorough
            )
        self.memory, self.sites, self._known, self.thorough = memory, sites, known, thorough
        self.likeliest, self.error_saved = seen.strength, saved

    def reply(self, site: Site, held: Policy) -> Policy:
        if self.shares_all or site not in self.sites:
            return self.policy
        with one_thread():
            reckoned = self.planner.reckon(self.memory, self.policy.offset)
            last = held if held.version else self.policy
            return self.planner.fitted(self.policy, reckoned, self._for(site), last, self.thorough)

    def _for(self, site: Site) -> Sited:
        return Sited(self.memory, self.sites, site, self.likeliest, self._known)

    def _saved_on(self, site: Site, data: Data) -> float:
        """Only a bandit's targets stay as they are, and so can be forecast."""
        if self.likeliest == ALIKE or site not in self.sites or not self.planner.space.bandit:
            return 0.0
        upload = self.planner.empty_memory().add(site, data)
        return error_saved(upload, self._for(site), self.policy)
