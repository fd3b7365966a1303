"""The general team of least-squares value iteration, of which the named algorithms are choices."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Self, cast

import numpy as np

from fedgym.agents import exploration as rules
from fedgym.agents import functions as classes
from fedgym.agents.lsvi.features import FeatureMap, table_for_a_label
from fedgym.agents.lsvi.method import ValueIteration
from fedgym.agents.lsvi.privacy import BatchTrigger
from fedgym.agents.lsvi.theory import theory_alpha, theory_beta
from fedgym.agents.lsvi.translation import StatisticsTranslation
from fedgym.agents.method import Method
from fedgym.agents.served import ServedTeam, SiteLearner, SiteServer, Translation
from fedgym.core import checks
from fedgym.core.task import Problem, Task, moving_units
from fedgym.core.types import Array, Keywords, Observation, Tree, Unchecked
from fedgym.federation.loop import synchronise
from fedgym.federation.network import LONG_EPISODE
from fedgym.federation.privacy import Privacy, Promise, warn_of_waiting
from fedgym.federation.seams import Learner, Link
from fedgym.federation.triggers import ClientView, OwnTrigger, Threshold, Trigger

if TYPE_CHECKING:
    from fedgym.data.logs.log import Log


Alpha = float | str | None
Beta = float | str | Callable[[int], float] | None


class Federation(ServedTeam):
    """A team made of parts, for bandits and MDPs.

    Act    as `exploration` says, on a model that is frozen between exchanges
    Talk   when `trigger` fires; that agent alone uploads and downloads
    Learn  Q_h = fit(r + V_{h+1}) in the class `functions`, for h = H … 1

    On a bandit it also forgets after a change, and sets aside a site that contradicts the others.

    Args:
        functions: "linear", "tabular", "logistic", "quadratic", "kernel", "neural", an instance
            from `fedgym.agents.functions`, a scikit-learn regressor or a torch module. With a
            discount, "neural" is the learner of `AsyncDQN`.
        exploration: "optimism", "thompson", "inverse_gap", "greedy", "pessimism", or an
            instance of your own `fedgym.agents.exploration.Exploration`.
        trigger: A function that is asked after each episode whether to talk. It is shown the
            client's `episodes`, `samples` and `spent` (Σ width²) since its last exchange. By
            default, `spent >= alpha`.
        alpha: How much an agent must have to tell before it talks, or "theory" for 1/M².
        beta: How much to explore: a number, a function of the server's sample count, or for
            optimism "theory", which reads `total_episodes`, `delta` and `noise`.
        ridge: Added to the Gram matrix. Left at None, these three suit the class and the task.
        download_on_join: Whether an agent downloads before its first action.
        discount: If set, one Q serves all steps, for long or open-ended episodes. A task with
            no horizon lends its own.
        total_episodes: How many all agents will play together.
        delta: The probability that the theory's bounds fail.
        noise: The rewards' sub-Gaussian noise level.
        personal: Give each agent the shared model plus a part of its own, for sites that differ.
        share: What leaves an agent: "rows", or "sums" over at least twice as many rows as the
            function has features. An agent then acts on its own rows while they wait.
        min_batch: Only sums over at least this many rows leave an agent. It implies "sums".
        half_life: For a world known to drift: the team's samples after which one counts for half.
        privacy: A `fedgym.Privacy`, which all that an agent sends then keeps to.

    Attributes:
        bandit: Whether every step is a round of its own, whatever the task says.
        watches: Whether it looks out for drift and faulty sites. No paper's algorithm does.
        alpha, beta, ridge: The settings in force, with defaults filled in.
    """

    saved: tuple[str, ...] = ("functions", "exploration", "own_trigger")
    bandit, watches = False, True
    trigger_type: Callable[[float, float], Trigger] = Threshold
    takes_any_actions = True  # as far as its method does
    deep_options: Keywords = {}  # noqa: RUF012 (a subclass may set its own)
    functions: classes.FunctionClass
    method: Method
    server: Unchecked
    _cautioned = False

    def __init__(
        self,
        env: Problem,
        *,
        n_agents: int = 1,
        functions: classes.FunctionsLike = "linear",
        exploration: str | rules.Exploration = "optimism",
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
        share: str = "rows",
        min_batch: int | None = None,
        privacy: Privacy | None = None,
        half_life: float | None = None,
        seed: int | None = None,
    ) -> None:
        _check_together(trigger, alpha, personal, privacy, half_life)
        super().__init__(env, n_agents, seed)
        self.caution(moving_units(env))
        self.min_batch, self.privacy = self.promise = Promise.of(min_batch, privacy)
        self.share = "sums" if any(self.promise) and share == "rows" else share
        self.half_life = None if half_life is None else checks.number("half_life", half_life, 1)
        self.download_on_join = download_on_join
        self.personal = self.has_own_models = bool(personal)
        horizon, self.discount = _horizon(self.task, discount, self.bandit)

        self.looks_ahead = horizon > 1 or self.discount is not None
        self.log_horizon = horizon if self.discount is None else math.inf

        alpha = theory_alpha(self.n_agents) if _is_theory("alpha", alpha) else alpha
        is_named = isinstance(functions, str) and functions == "neural"
        if is_deep := self._settle("deep", is_named and self.discount is not None):
            self.method = self._deep_q_learning(exploration, beta, ridge)
        else:
            checks.choice("share", self.share, ("rows", "sums"))
            features = self._features(functions, horizon, beta, ridge)
            if _is_theory("beta", beta):
                if exploration != "optimism":
                    raise ValueError('beta="theory" is proved only for exploration="optimism"')
                proved = features.functions.defaults().alpha if alpha is None else alpha
                proved = checks.number("alpha", self.settled.get("alpha", proved), ends="[]")
                beta = theory_beta(features.functions, proved, total_episodes, delta, noise)
                self.planned_episodes = total_episodes
            rule = rules.resolve(exploration).bound_to(self.task, features.bandit)
            self.method = ValueIteration(
                features, rule, cast(Tree, beta), self.share, self.promise, personal,
                self.watches and alpha != math.inf, self.half_life,
            )  # fmt: skip
            self.promise = Promise(self.method.batch or self.min_batch, privacy)
        self.functions, self.exploration = self.method.functions, self.method.exploration
        self.ridge = self._settle("ridge", self.method.ridge)
        self.upload_rules = self.method.upload_rules
        alpha = self.method.alpha if alpha is None else alpha
        self.alpha = self._settle("alpha", checks.number("alpha", alpha, ends="[]"))

        # Under a discount an episode may never end, so after a while the trigger does not wait.
        patience = math.inf if self.discount is None else min(2 * horizon, LONG_EPISODE)
        self.own_trigger = None if trigger is None else OwnTrigger(trigger, patience)
        self.trigger = self.own_trigger or self.trigger_type(self.alpha, 0 if is_deep else patience)
        if privacy:  # a bad cell counts as empty, and a reward is clipped: a refusal would tell
            self.trigger, self.reward_limits = BatchTrigger(), None
            self.encoder.private = True

    @property
    def beta(self) -> float:
        method: Unchecked = self.method
        return self.server.latest.beta if isinstance(method, ValueIteration) else method.beta

    @property
    def wild(self) -> int:
        """The samples that are held back for a wild reward or input."""
        held = (sum(cast(SiteServer, each).verdicts().wild.values()) for each in self.servers)
        return sum(held) + sum(learner.n_wild for learner in self.learners)

    @property
    def set_aside(self) -> list[int]:
        """The agents whose data contradict the others', and that have models of their own."""
        return list(self.server.verdicts().aside)

    @property
    def changes(self) -> list[int]:
        """The server's sample count each time that it noticed a change, and forgot."""
        return list(getattr(self.server, "changes", ()))

    @property
    def learners(self) -> list[SiteLearner]:
        return [cast(SiteLearner, client.learner) for client in self.clients]

    @property
    def steps_taken(self) -> int:
        """The steps that its agents have taken, whether or not they have uploaded them."""
        held = sum(cast(SiteServer, server).samples for server in self.servers)
        return held + sum(learner.n_unsent for learner in self.learners)

    def new_learner(self, index: int, seed: int) -> SiteLearner:
        return self.method.new_learner(index, seed, self.noise_source)

    def new_aggregator(self) -> SiteServer:
        return self.method.new_aggregator()

    def wrap(self, link: Link, learner: Learner, index: int) -> Link:
        return self.method.wrap(link, cast(SiteLearner, learner), index)

    def estimate(
        self, obs: Observation, agent: int | None = None, step: int = 0
    ) -> tuple[Array, Array]:
        """The fitted values and the widths [A] at an observation, or [n, A] at a batch.

        They are the server's, or those that `agent` holds. `step` counts from 0, and is needed
        only where observations do not show it.
        """
        batch, x, _ = self._read_batch(obs, None)
        steps = np.full(len(x), checks.integer("step", step, low=0))
        learner = cast(SiteLearner, self._learner(None if agent is None else self[agent].index))
        values, widths = learner.estimate(x, steps)
        return values.reshape(*batch, -1), widths.reshape(*batch, -1)

    def fit(self, log: Log) -> Self:
        """Learn from a log: each site's rows go to its agent, which makes one exchange.

        The team, which it returns, can then go on learning. To act on the log alone, build it with
        `exploration="pessimism"`.
        """
        from fedgym.agents import logged

        steps, names, _ = new = logged.new_steps(self, log, self.log_horizon)
        if self.has_own_models and self.n_agents > 1:
            self._keep_sites_apart(log, names[len(self.site_names) :])
        new.note_learnt(self)
        for index, own in steps.items():
            self.learners[index].keep_log(own, ends_log=self.has_own_models or index == max(steps))
        self._hand_in(steps)
        warn_of_waiting(sum(self.learners[index].n_unsent for index in steps))
        return self

    def translation_from(self, old: ServedTeam) -> Translation:
        if not (isinstance(self.method, ValueIteration) and self.method.features.bandit):
            raise ValueError("only a bandit can go on with a schema that has grown")
        return StatisticsTranslation(cast(Unchecked, old).method.features, self.method.features)

    def upgraded(self, stored: Tree) -> Tree:
        return self.method.upgraded(stored)

    def caution(self, cause: str | None) -> None:
        """Warn, if there is a cause and this team has not warned before."""
        if cause and not self._cautioned:
            self._cautioned = True
            warnings.warn(f"{type(self).__name__} may not be learning: {cause}", stacklevel=4)

    def _features(
        self, functions: classes.FunctionsLike, horizon: float, beta: Beta, ridge: float | None
    ) -> FeatureMap:
        """Normalising is off for beta="theory" and under privacy, whose proofs need fixed units."""
        checks.integer("the number of actions", self.task.n_actions)
        fixed = isinstance(beta, str)
        doubts = not (self.privacy or (beta is not None and ridge is not None))
        normalises = self._settle("normalises", ridge is None and not fixed and not self.privacy)
        resolved = classes.resolve(functions)
        resolved = resolved if self.share == "sums" else table_for_a_label(self.encoder, resolved)
        ridge = cast(float | None, self.settled.get("ridge", ridge))
        settings = self.discount, ridge, normalises, doubts
        return FeatureMap(self.encoder, resolved, horizon, *settings, self.n_agents, self.seed)

    def _deep_q_learning(self, exploration: object, beta: Beta, ridge: float | None) -> Method:
        checks.require("torch", "torch")
        from fedgym.agents.deep.method import DeepQLearning

        given = {"ridge": ridge, "personal": self.personal or None, "half_life": self.half_life}
        given |= self.promise._asdict()
        if unfit := [name for name, value in given.items() if value is not None]:
            raise ValueError(
                f'{unfit[0]} has no meaning for the deep team, which "neural" with a discount is: '
                'leave it out, or use functions="kernel"'
            )
        method = DeepQLearning(
            self.encoder, cast(float, self.discount), exploration, beta, self.n_agents, self.seed,
            self.share, knows_images=self._settle("images", True), **self.deep_options,
        )  # fmt: skip
        self.reward_limits = method.reward_limits
        return method

    def _learner(self, index: int | None) -> Learner:
        """Under sums a team of one predicts with its agent's model, which has the unsent rows."""
        return super()._learner(0 if self.method.batch and self.n_agents == 1 else index)

    def _hand_in(self, senders: Collection[int]) -> None:
        """The server replies once every upload is in, so that each reply rests on the whole log."""
        if self.method.fits_in_turn:
            for m in senders:
                self.clients[m].refresh()
                self.clients[m].exchange()
        synchronise([self.clients[m] for m in senders], [self._lines[m] for m in senders])

    def _keep_sites_apart(self, log: Log, new: list[str | float]) -> None:
        """Refuse a log that would mix a named site's rows with unnamed ones in one model."""
        if log.sites is None and self.site_names:
            raise ValueError(
                f"the log has no sites, and the team has a model for each of {self.site_names}: "
                "say whose rows they are"
            )
        for index, name in enumerate(new, len(self.site_names)):
            if name != index and ((own := self.learners[index]).n_sent or own.n_unsent):
                raise ValueError(
                    f"the site {name!r} would go to agent {index}, which holds the data of a site "
                    "with no name: give each site its agent's number"
                )

    @property
    def _counts_steps(self) -> bool:
        return self.method.counts_steps

    def _snapshot(self) -> Tree:
        return self.method.storable(super()._snapshot())

    def _restore(self, stored: Tree) -> None:
        super()._restore(self.upgraded(stored))
        self.method.complete(stored, self.learners, self.servers)


def _check_together(
    trigger: object, alpha: Alpha, personal: bool, privacy: object, half_life: float | None
) -> None:
    if trigger is not None and alpha is not None:
        raise ValueError("alpha is the default trigger's threshold: pass it or trigger")
    if privacy and half_life is not None:
        raise ValueError("under privacy each batch is as large as all before it: drop half_life")
    if privacy and (trigger or personal or alpha is not None):
        raise ValueError(
            "privacy sets the times of exchanges by counts alone, and hides whose data differ: "
            "it cannot be used with trigger, alpha or personal"
        )


def _horizon(task: Task, discount: float | None, bandit: bool) -> tuple[float, float | None]:
    """H or 1/(1−γ), and γ if there is to be one."""
    if discount is None and (bandit or task.horizon):
        return (1 if bandit else task.horizon or 1), None
    if discount is None and task.discount is None:
        raise ValueError(
            "this task has no horizon or time limit: pass discount=, such as 0.99, to "
            "Federation or AsyncNLSVIUCB, or give the env a time limit. For a bandit, whose "
            "every step is a round of its own, the limit or the Task's horizon is 1"
        )
    discount = checks.number("discount", task.discount if discount is None else discount, 0, 1)
    return 1 / (1 - discount), discount


def _is_theory(name: str, value: object) -> bool:
    if isinstance(value, str):
        checks.choice(f"{name}, if not a number,", value, ["theory"])
    return isinstance(value, str)
