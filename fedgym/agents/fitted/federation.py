"""The general team, of which the named algorithms are choices."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from fedgym.agents.exploration import Exploration
from fedgym.agents.federation.link import Direct, Link
from fedgym.agents.federation.network import Network, Transit, Unreliable
from fedgym.agents.federation.privacy import Privacy
from fedgym.agents.fitted.client import Client
from fedgym.agents.fitted.data import Data, Transitions
from fedgym.agents.fitted.gates import warn_of_wide_features
from fedgym.agents.fitted.outbox import Outbox
from fedgym.agents.fitted.personal import PersonalServer, check_can_be_personal
from fedgym.agents.fitted.policy import Policy
from fedgym.agents.fitted.protection import BatchTrigger, Protection, simulated_noise, stretches_of
from fedgym.agents.fitted.server import Server
from fedgym.agents.fitted.settings import Alpha, Beta, Settings
from fedgym.agents.fitted.team import Team
from fedgym.agents.fitted.triggers import ClientView, OwnTrigger, Trigger, WidthTrigger
from fedgym.agents.functions import FunctionsLike
from fedgym.core.checks import Array
from fedgym.core.task import Problem

if TYPE_CHECKING:
    from fedgym.core.logs.log import Log


class Federation(Team):
    """A team made of parts, for bandits and MDPs.

    Act    as `exploration` says, on a policy that is frozen between exchanges
    Talk   when `trigger` fires; that agent alone uploads and downloads
    Learn  Q_h = fit(r + V_{h+1}) in the class `functions`, for h = H … 1

    Args:
        personal: Give each agent the shared model plus a part of its own, for sites that differ.
        min_batch: Only sums over at least this many rows leave an agent.
        privacy: A `fedgym.Privacy`, which all that an agent sends then keeps to.
    """

    saved = ("trigger", "tables_seen")
    quick = True
    trigger_type: Callable[[float], Trigger] = WidthTrigger

    def __init__(
        self,
        env: Problem,
        *,
        n_agents: int = 1,
        functions: FunctionsLike = "linear",
        exploration: str | Exploration = "optimism",
        trigger: Callable[[ClientView], bool] | None = None,
        alpha: Alpha = None,
        beta: Beta = None,
        ridge: float | None = None,
        download_on_join: bool = True,
        discount: float | None = None,
        total_episodes: int | None = None,
        delta: float = 0.05,
        noise: float = 1.0,
        personal: bool = False,
        min_batch: int | None = None,
        privacy: Privacy | None = None,
        seed: int | None = None,
    ) -> None:
        if trigger is not None and alpha is not None:
            raise ValueError("alpha is the default trigger's threshold: pass it or trigger")
        self.protection = protection = Protection(min_batch, privacy)
        if privacy and (trigger or personal or alpha is not None):
            raise ValueError(
                "privacy sets the times of exchanges by counts alone, and hides whose data differ: "
                "it cannot be used with trigger, alpha or personal"
            )
        chosen = functions, exploration, alpha, beta, ridge, discount, total_episodes, delta, noise
        super().__init__(env, n_agents, seed, Settings(*chosen, protection))
        self.trigger = self.trigger_type(self.alpha) if trigger is None else OwnTrigger(trigger)
        if privacy:
            self.trigger = BatchTrigger(protection.first_batch)
            self._reward_limits = None  # a reward is clipped: a refusal would change the counts
        elif min_batch:
            warn_of_wide_features(self.space, min_batch)
        if personal:
            check_can_be_personal(self.space)
        self.download_on_join, self.has_own_models = download_on_join, bool(personal)
        self.tables_seen: list[int] = []

    @cached_property
    def servers(self) -> list[Server]:
        return [self.new_server()]

    def new_server(self) -> Server:
        return (PersonalServer if self.has_own_models else Server)(self.planner)

    def new_client(self, link: Link[Data, Policy], seed: int, index: int) -> Client:
        client = super().new_client(link, seed, index)
        client.joined = not self.download_on_join
        if gate := self.protection.gate(self.space, simulated_noise(client)):
            client.outbox = Outbox(self.space, gate)
        return client

    def batches_of(self, log: Log, n_agents: int) -> dict[int, Transitions]:
        batches = super().batches_of(log, n_agents)
        if self.protection.privacy:
            self.first_pass_over(self._tables_in(log))
        return batches

    def note_reported(self, log: Log) -> None:
        """These rows have been reported by another way than `fit`, which must now refuse them."""
        self._remember([stretches_of(rows) for rows in self._tables_in(log)])

    def _tables_in(self, log: Log) -> list[Array]:
        """The whole log and each site's part, since either may come again without the other."""
        from fedgym.core.logs.steps import rounds_of, site_codes  # which loads pandas

        steps, sites = rounds_of(log, self.encoder), site_codes(log)
        rows = np.column_stack([steps.x, steps.action, steps.reward])
        parts = np.split(rows[sites.argsort(kind="stable")], np.bincount(sites).cumsum()[:-1])
        return [rows, *parts] if len(parts) > 1 else [rows]

    def first_pass_over(self, tables: Sequence[Array]) -> None:
        """Privacy holds for a row that is released once."""
        marks = [stretches_of(rows) for rows in tables]
        if np.isin(np.concatenate(marks), np.array(self.tables_seen, np.uint64)).any():
            raise ValueError("with privacy a row may be used only once, and some of these were")
        self._remember(marks)

    def _remember(self, marks: Sequence[Array]) -> None:
        self.tables_seen += [mark for own in marks for mark in own[::16].tolist()]

    def _link(self, index: int) -> Link[Data, Policy]:
        return self._counted(Direct(self.server, index))

    @contextmanager
    def _over(self, network: Network, seed: int | None) -> Iterator[Transit]:
        transit = Transit(network, seed, counts_steps=self.space.bandit)
        links = [client.link for client in self.clients]
        for index, client in enumerate(self.clients):
            far = Unreliable(Direct(self.server, index), transit, client.deliver)
            client.link = self._counted(far)
        try:
            yield transit
        finally:
            for client, link in zip(self.clients, links, strict=True):
                client.link = link
