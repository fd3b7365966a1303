"""The general team, of which the named algorithms are choices."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from fedgym.agents.exploration import Exploration
from fedgym.agents.federation.link import Direct, Link
from fedgym.agents.federation.network import Network, Transit, Unreliable
from fedgym.agents.fitted.client import Client
from fedgym.agents.fitted.data import Data
from fedgym.agents.fitted.policy import Policy
from fedgym.agents.fitted.settings import Alpha, Beta, Settings
from fedgym.agents.fitted.team import Team
from fedgym.agents.fitted.triggers import ClientView, OwnTrigger, Trigger, WidthTrigger
from fedgym.agents.functions import FunctionsLike
from fedgym.core.task import Problem


class Federation(Team):
    """A team made of parts, for bandits and MDPs.

    Act    as `exploration` says, on a policy that is frozen between exchanges
    Talk   when `trigger` fires; that agent alone uploads and downloads
    Learn  Q_h = fit(r + V_{h+1}) in the class `functions`, for h = H … 1

    Args:
        env: A Gymnasium env or a `fedgym.Task`.
        n_agents: How many agents learn together.
        functions: "linear", "tabular", "logistic", "quadratic", "kernel", "neural", an instance
            from `fedgym.agents.functions`, a scikit-learn regressor or a torch module.
        exploration: "optimism", "thompson", "inverse_gap", "greedy", "pessimism", or an
            instance of your own `fedgym.agents.exploration.Exploration`.
        trigger: A function that is asked after each episode whether to talk. It is shown the
            client's `episodes`, `samples` and `spent` (Σ width²) since its last exchange. By
            default, `spent >= alpha`.
        alpha: The default trigger's threshold, or "theory" for 1/M². Larger talks less.
        beta: How much to explore: a number, a function of the server's sample count, or for
            optimism "theory", which reads `total_episodes`, `delta` and `noise`.
        ridge: Added to the Gram matrix. Left at None, these three suit the class and the task.
        download_on_join: Whether an agent downloads before its first action.
        discount: If set, one Q serves all steps, for long or open-ended episodes. A task with
            no horizon lends its own.
        total_episodes: How many all agents will play together.
        delta: The chance that the theory's bounds fail.
        noise: The rewards' sub-Gaussian noise level.
        seed: Fixes all that the agents draw.
    """

    saved = ("trigger",)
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
        seed: int | None = None,
    ) -> None:
        if trigger is not None and alpha is not None:
            raise ValueError("alpha is the default trigger's threshold: pass it or trigger")
        settings = (
            functions,
            exploration,
            alpha,
            beta,
            ridge,
            discount,
            total_episodes,
            delta,
            noise,
        )
        super().__init__(env, n_agents, seed, Settings(*settings))
        self.trigger = self.trigger_type(self.alpha) if trigger is None else OwnTrigger(trigger)
        self.download_on_join = download_on_join

    def new_client(self, link: Link[Data, Policy], seed: int, index: int) -> Client:
        client = super().new_client(link, seed, index)
        client.joined = not self.download_on_join
        return client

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
