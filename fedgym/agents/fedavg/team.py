"""The baseline of federated deep RL."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

from fedgym.agents.averaging import Aggregate, AveragingParts, AveragingTeam, Faults, envs_and_size
from fedgym.core import checks
from fedgym.core.task import Problem, Task
from fedgym.core.types import Array, Keyword
from fedgym.federation.compression import Compressor

if TYPE_CHECKING:
    from fedgym.agents.fedavg.learners import SB3Learner

ALGORITHMS = ("DQN", "PPO", "A2C", "SAC", "TD3")
UNKNOWN_BUDGET = 100_000  # steps of each agent


class FedAvg(AveragingTeam):
    """Federated averaging (McMahan et al. 2017) of Stable-Baselines3's models.

    Learn  each agent by `algorithm`, in its own env
    Talk   once every agent has made `sync_period` steps: the weights are averaged

    Optimisers, target networks and replay buffers stay with their agents.

    Args:
        algorithm: "DQN", "PPO", "A2C", "SAC" or "TD3".
        total_steps: The steps of all agents together over which SB3's schedules run, such as DQN's
            ε. By default the budget of `run`, and in a loop of your own 100,000 for each agent.
        settings: Arguments for SB3. PPO's `n_steps` is by default at most `sync_period`.
    """

    steps_together = takes_any_actions = True

    def __init__(
        self,
        env: Problem | Sequence[Problem],
        algorithm: str = "PPO",
        *,
        n_agents: int = 1,
        sync_period: int = 512,
        aggregate: Aggregate = "mean",
        compress: Compressor | None = None,
        error_feedback: bool = True,
        faulty: Faults = None,
        total_steps: int | None = None,
        seed: int | None = None,
        **settings: Keyword,
    ) -> None:
        envs, n_agents = envs_and_size(env, n_agents)
        super().__init__(envs[0], self._settle("n_agents", n_agents), seed)
        tasks = map(Task.from_env, envs)
        if len({(each.observation_space.shape, each.action_space.shape) for each in tasks}) > 1:
            raise ValueError("the agents' envs must all have the same spaces")
        self.name = checks.choice("algorithm", str(algorithm).upper(), ALGORITHMS)
        self.sync_period = sync_period
        self.parts = AveragingParts.of(self.n_agents, aggregate, compress, error_feedback, faulty)
        self.total_steps = total_steps and checks.integer("total_steps", total_steps)
        defaults: dict[str, object] = {"policy": "MlpPolicy", "device": "cpu"}
        if self.task.discount is not None:
            defaults["gamma"] = self.task.discount
        if self.name == "PPO":  # or it would often not have trained since the last sync
            defaults["n_steps"] = min(2048, max(self.sync_period, 64))
        self.settings = defaults | settings
        if self.settings["policy"] == "MultiInputPolicy":  # a Dict comes as one flat vector
            self.settings["policy"] = "MlpPolicy"
        self.first_parameters()  # SB3 checks the settings

    @property
    def learners(self) -> list["SB3Learner"]:
        return [cast("SB3Learner", client.learner) for client in self.clients]

    def new_learner(self, index: int, seed: int) -> "SB3Learner":
        checks.require("stable_baselines3", "sb3")
        from fedgym.agents.fedavg.learners import OffPolicyLearner, OnPolicyLearner

        kind = OnPolicyLearner if self.name in ("PPO", "A2C") else OffPolicyLearner
        budget = self.total_steps / self.n_agents if self.total_steps else UNKNOWN_BUDGET
        return kind(self.encoder, self.name, self.settings, budget, seed, index)

    def first_parameters(self) -> Array:
        return cast("SB3Learner", self._newcomer).first_weights

    def _expect(self, episodes: int | None, steps: int | None) -> None:
        for learner in () if self.total_steps else self.learners:
            own_episodes = None if steps else episodes and episodes / len(self)
            learner.expect(own_episodes, steps and steps / len(self))
