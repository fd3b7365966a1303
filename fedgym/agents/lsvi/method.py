"""The learners and the server of least-squares value iteration, put together."""

import functools
from collections.abc import Sequence
from typing import cast

from fedgym.agents.exploration import Exploration
from fedgym.agents.lsvi import privacy as mechanisms
from fedgym.agents.lsvi import sums
from fedgym.agents.lsvi.features import FeatureMap
from fedgym.agents.lsvi.history import History
from fedgym.agents.lsvi.learner import LSVILearner
from fedgym.agents.lsvi.personalisation import PersonalServer
from fedgym.agents.lsvi.server import Beta, LSVIServer
from fedgym.agents.lsvi.unsent import Unsent
from fedgym.agents.lsvi.uploads import StatisticsRules
from fedgym.agents.lsvi.watch import WatchfulServer
from fedgym.agents.method import Method
from fedgym.agents.served import NeedsRows, SiteLearner
from fedgym.core.randomness import Stream, generator
from fedgym.core.types import Tree
from fedgym.federation.link import Incremental
from fedgym.federation.privacy import Noise, Promise, simulated_noise
from fedgym.federation.seams import Link
from fedgym.storage import state


class ValueIteration(Method):
    """Least-squares value iteration.

    Args:
        share: "rows" or "sums".
        watches: Whether its server looks out for drift and for faulty sites.
    """

    def __init__(
        self, features: FeatureMap, exploration: Exploration, beta: Beta, share: str,
        promise: Promise, personal: bool, watches: bool, half_life: float | None,
    ) -> None:  # fmt: skip
        self.features, self.functions, self.exploration = features, features.functions, exploration
        self.beta, self.promise, self.personal = beta, promise, personal
        self.watches, self.half_life = watches and features.bandit, half_life
        self.alpha, self.ridge = self.functions.defaults().alpha, self.functions.ridge
        self.counts_steps = features.n_steps > 1 and not features.task.clock
        if share == "sums" and (why := mechanisms.why_no_sums(features, bool(promise.privacy))):
            name = "privacy" if promise.privacy else "min_batch" if promise.min_batch else "sums"
            raise NeedsRows(f"{name} cannot be used here: {why}")
        if share == "sums" and not promise.privacy:
            self.batch = sums.batch_size(features, promise.min_batch)
        self.upload_rules = StatisticsRules(features, promise, self.batch)
        self._unused = [self._new_server()]  # made once, since it may call the user's β
        self.first_model = self._unused[0].latest
        self._start = None if self.functions.serialisable else state.own_copy(self._parts_state())

    def new_learner(self, index: int, seed: int, noise: Noise | None) -> LSVILearner:
        features, (min_batch, privacy) = self.features, self.promise
        random, unsent = Stream(generator(seed, "ties", index)), Unsent(features)
        if privacy:
            noise = noise or functools.partial(simulated_noise, random)
            unsent = mechanisms.Private(features, privacy, min_batch or 0, noise)
        elif self.batch:
            unsent = sums.Batches(features, self.batch)
        learner = LSVILearner(features, self.exploration, self.first_model, unsent, random)
        if not self.batch:
            return learner
        own = sums.OwnServer(features, self.exploration, self.beta, self.new_history())
        return sums.SumsLearner(learner, own)

    def new_aggregator(self) -> LSVIServer:
        return self._unused.pop() if self._unused else self._new_server()

    def _new_server(self) -> LSVIServer:
        parts = self.features, self.exploration, self.beta
        if self.promise.privacy:
            return mechanisms.PrivateServer(*parts, self.promise.privacy)
        kind = PersonalServer if self.personal else WatchfulServer if self.watches else LSVIServer
        server = kind(*parts, self.new_history())
        server.tells_rewards = bool(self.batch)
        return server

    def new_history(self) -> History | None:
        if not (self.features.doubts or self.watches or self.half_life):
            return None
        by_site = self.watches and not self.personal
        return History(self.features, self.features.doubts, by_site, self.half_life)

    def wrap(self, link: Link, learner: SiteLearner, index: int) -> Link:
        return Incremental(link, cast(LSVILearner, learner))

    def storable(self, stored: Tree) -> Tree:
        """Fits that no file can hold are stored as their versions, and made again from the log."""
        if not self.functions.serialisable:
            stored["start"] = self._start
            for client in stored["clients"]:
                client["learner"]["model"] = client["learner"]["model"].version
            for server in stored["servers"]:
                server["latest"] = server["latest"].version
        return stored

    def complete(self, stored: Tree, learners: Sequence[Tree], servers: Sequence[Tree]) -> None:
        if self.functions.serialisable == isinstance(servers[0].latest, int):
            raise ValueError(
                f"this team learnt with another class than {type(self.functions).__name__}. In "
                "format version 1, a subclass's own fit and width were never used: pass its base"
            )
        if self.functions.serialisable:
            return
        # Planning again runs the parts' code, and so must begin and end with their state as it was.
        parts, end = [self.functions, self.exploration], self._parts_state()
        self._start = stored.get("start") or state.own_copy(end)
        state.restore(parts, state.own_copy(self._start))
        for number, server in enumerate(servers):
            own = learners[number :: len(servers)]
            versions, again = {each.model for each in own}, self._new_server()
            models = {0: again.latest}
            for entry in server.log:
                again.add(*entry)
                if again.latest.version in versions:
                    models[again.latest.version] = again.latest
            vars(server).update(vars(again))
            for learner in own:
                learner.model = models[learner.model]
        state.restore(parts, end)

    def _parts_state(self) -> Tree:
        return state.snapshot([self.functions, self.exploration])
