"""An agent's side of Algorithms 1 and 2: act, store, trigger, exchange."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from fedgym.agents.fitted.outbox import Outbox, Row
from fedgym.agents.fitted.scores import Scores
from fedgym.core.randomness import Stream
from fedgym.core.threads import one_thread

if TYPE_CHECKING:
    from fedgym.agents.base import Step
    from fedgym.agents.federation.link import Link
    from fedgym.agents.fitted.block import Block
    from fedgym.agents.fitted.data import Data
    from fedgym.agents.fitted.planner import Planner
    from fedgym.agents.fitted.policy import Policy
    from fedgym.agents.fitted.triggers import Trigger
    from fedgym.core.checks import Array


class Client:
    """It acts on its last download, and knows the server only through its link.

    Attributes:
        spent: Σ width² since its last exchange, per step: the left side of eqs. 4 and 8.
        episodes: How many have ended since then.
        joined: False while it has yet to ask for the policy before its first action.
    """

    saved = ("policy", "random", "outbox", "spent", "episodes", "step", "joined")
    stored_as = {"random": "ties"}  # noqa: RUF012

    def __init__(
        self, planner: Planner, trigger: Trigger, link: Link[Data, Policy], rng: np.random.Generator
    ) -> None:
        self.space, self.exploration = planner.space, planner.exploration
        self.trigger, self.link, self.random = trigger, link, Stream(rng)
        self.policy, self.outbox = planner.first_policy, Outbox(self.space)
        self.spent, self.episodes = [0.0] * self.space.n_stages, 0
        self.step, self.joined = 0, True
        self._last: tuple[Array | None, int, Scores | None] = None, 0, None

    def act(self, x: Array, legal: Array | None) -> int:
        """Line 6 of Algorithm 1, and line 7 of Algorithm 2."""
        scores = self._scores(x)
        self._last = x, self.step, scores  # `store` is nearly always given the same
        return self.exploration.act(scores, legal, self.random)

    def store(self, seen: Step) -> None:
        """Keep a step for the next upload, and add its width² to what is spent."""
        layout, action = self.space.layout, seen.action
        x, step, scores = self._last
        if not (scores and x is seen.x and step == self.step and scores.policy is self.policy):
            scores = self._scores(seen.x)
        row: Row = scores.step, layout.played_once(scores.states, action), action, seen.reward
        if seen.next_x is not None:
            row += layout.states(seen.next_x[None])[0], not seen.terminated, seen.next_legal
        self.spent[scores.step] += scores.widths.item(action) ** 2
        self.outbox.append(row)
        self.step = 0 if seen.terminated or seen.truncated else self.step + 1

    def end_episode(self) -> bool:
        """Whether to exchange now: the trigger fires (eqs. 4 and 8), and no reply is awaited."""
        self.episodes += 1
        return (not self.outbox.sealed or self.deliver()) and self.trigger.fires(self)

    def exchange(self, logged: bool = False) -> None:
        """Upload all that is unsent and may leave, and download the new policy."""
        with one_thread():
            if not self.outbox.seal(logged) and self.outbox.samples and not self.outbox.sealed:
                self.outbox.ask()
            self.deliver()
        self.spent, self.episodes = [0.0] * self.space.n_stages, 0

    def join(self) -> None:
        """Download, with nothing to upload."""
        self.joined = True
        self.outbox.ask()
        self.deliver()

    def deliver(self) -> bool:
        """Send what is sealed, and say whether all of it has been answered."""
        while self.outbox.sealed:
            try:
                download = self.link.exchange(self.outbox.sealed[0], self.policy)
            except Exception:
                self.outbox.take_back()
                raise
            if download is None:
                return False
            self.outbox.acknowledge(download)
            self.policy, self._last = download, (None, 0, None)
        return True

    @property
    def can_play_blocks(self) -> bool:
        """Whether its next episodes depend on nothing but the policy that it holds."""
        quiet = getattr(self.trigger, "quiet_below", 0) > 0
        return quiet and self.exploration.stateless and not self.outbox.sealed

    def store_block(self, block: Block) -> int:
        """Keep a block's episodes up to the first after which the trigger may fire: how many."""
        block.spent[0] += self.spent
        spent = block.spent.cumsum(axis=0)
        kept = min(len(spent), int(spent.max(axis=1).searchsorted(self.trigger.quiet_below)) + 1)
        kept = min(kept, max(1, self.trigger.quiet_episodes(self)))
        self.outbox.keep(block.transitions(kept))
        self.spent, self.episodes = spent[kept - 1].tolist(), self.episodes + kept
        self.random.take(block.uniforms[:kept].size)
        return kept

    def stage_of(self, x: Array) -> int:
        """Which of the policy's stages serves this observation."""
        horizon = self.space.n_stages
        if horizon == 1:
            return 0
        step = x[0] if self.space.layout.task.clock else self.step
        if not 0 <= step < horizon:
            raise ValueError(
                f"an episode has steps 0 to {horizon - 1}, but this is step {step:g}: end it, call "
                "reset(), or pass discount= for episodes of any length"
            )
        return int(step)

    def _scores(self, x: Array) -> Scores:
        return Scores(self.space, self.policy, self.stage_of(x), self.space.layout.states(x[None]))
