"""A Stable-Baselines3 model as a learner. It takes the steps of `model.learn`, one at a time."""

import contextlib
import copy
import math
from abc import abstractmethod
from collections.abc import Iterator

import gymnasium as gym
import numpy as np
import stable_baselines3
import torch
from gymnasium import spaces
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.preprocessing import is_image_space_channels_first
from stable_baselines3.common.utils import should_collect_more_steps

from fedgym.agents.deep.weights import as_arrays, as_tensors, flat, set_flat
from fedgym.core.observations import Encoder
from fedgym.core.randomness import generator
from fedgym.core.threads import one_torch_thread
from fedgym.core.types import Action, Array, Keywords, Tree, Unchecked
from fedgym.federation.aggregation import Update
from fedgym.federation.seams import Learner, Step


class Spaces(gym.Env):
    """A stand-in env that only gives SB3 its spaces, in which discrete values count from 0."""

    def __init__(self, encoder: Encoder) -> None:
        shown, actions = encoder.task.observation_space, encoder.task.action_space
        self.encoder, self.is_box = encoder, isinstance(shown, spaces.Box)
        size = int(np.maximum(encoder.sizes, 1).sum())
        self.observation_space = shown if self.is_box else spaces.Box(-np.inf, np.inf, (size,))
        if encoder.sizes.all():  # SB3 makes them one-hot itself, and stores them small
            self.observation_space = spaces.MultiDiscrete(encoder.sizes)
        self.action_space = copy.deepcopy(actions)
        if isinstance(actions, spaces.Discrete):
            self.action_space = spaces.Discrete(actions.n)
        elif isinstance(actions, spaces.MultiDiscrete):
            self.action_space = spaces.MultiDiscrete(actions.nvec)

    def observations(self, x: Array, like: spaces.Space) -> Array:
        """A batch [n, …] in the model's own space, in which an image has its channels first."""
        if self.encoder.sizes.all():
            return x.astype(np.int64)
        if not self.is_box:
            return self.encoder.one_hot(x).astype(np.float32)
        shown: Unchecked = self.observation_space
        batch = x.reshape(len(x), *shown.shape).astype(shown.dtype)
        turned = like is not shown and not is_image_space_channels_first(shown)
        return np.moveaxis(batch, -1, 1) if turned else batch


class SB3Learner(Learner[Update, Array]):
    """An upload is its weights minus those that it last downloaded.

    Attributes:
        budget: (steps, episodes). SB3's schedules end at whichever is reached first.
    """

    saved: tuple[str, ...] = ("state", "downloaded", "rng", "episodes", "budget")
    COUNTERS = ("num_timesteps", "_n_updates", "_n_calls", "exploration_rate")

    def __init__(
        self, encoder: Encoder, name: str, settings: Keywords, steps: float, seed: int, index: int
    ) -> None:
        self.spaces, self.episodes, self.budget = Spaces(encoder), 0, (steps, math.inf)
        self.rng = generator(seed, "weights")  # all agents begin with the same
        settings = copy.deepcopy(settings)  # SB3 writes into them, and noise has a state
        with self._own_draws():
            try:
                self.model = getattr(stable_baselines3, name)(env=self.spaces, **settings)
            except AssertionError as error:  # as for actions that it does not take
                raise ValueError(f"Stable-Baselines3's {name}: {error}") from error
        self.model.set_logger(Logger(None, []))
        self.rng = generator(seed, "learning", index)
        self.downloaded = self.first_weights = flat(self._averaged)

    @abstractmethod
    def _sample(self, obs: Array) -> Array:
        """An action for a batch of one."""

    @abstractmethod
    def _learn(self, obs: Array, next_obs: Array, step: Step) -> None: ...

    def act(self, x: Array, legal: Array | None) -> Action:
        with self._own_draws():
            action = self._sample(self._seen(x[None]))[0]
        if legal is not None and not legal[action]:  # SB3 knows no masks
            return int(self.rng.choice(np.flatnonzero(legal)))
        return action if isinstance(action, np.ndarray) else int(action)

    def observe(self, step: Step) -> None:
        model, (steps, episodes) = self.model, self.budget
        model.num_timesteps += 1
        self.episodes += step.terminated or step.truncated
        done = max(model.num_timesteps / steps, self.episodes / episodes)
        model._current_progress_remaining = max(1 - done, 0.0)
        assert step.next_x is not None
        with self._own_draws():
            self._learn(self._seen(step.x[None]), self._seen(step.next_x[None]), step)

    def upload(self) -> Update:
        return Update(flat(self._averaged) - self.downloaded)

    def download(self, model: Array) -> None:
        self.downloaded = model
        set_flat(self._averaged, model)

    def greedy(self, x: Array, steps: Array, legal: Array | None) -> Array:
        policy, obs = self.model.policy, self._seen(x)
        if legal is None:
            return policy.predict(obs, deterministic=True)[0]
        with torch.no_grad():
            obs = policy.obs_to_tensor(obs)[0]
            if hasattr(policy, "q_net"):  # DQN
                scores = policy.q_net(obs)
            else:
                scores = policy.get_distribution(obs).distribution.logits
        return np.where(legal, scores.cpu().numpy(), -np.inf).argmax(axis=1)

    def expect(self, episodes: float | None, steps: float | None) -> None:
        """Stretch SB3's schedules over this many more episodes or steps."""
        more = steps or math.inf, episodes or math.inf
        self.budget = self.model.num_timesteps + more[0], self.episodes + more[1]

    @property
    def state(self) -> Tree:
        model = self.model
        counters = {name: value for name, value in vars(model).items() if name in self.COUNTERS}
        return as_arrays([model.get_parameters(), getattr(model, "log_ent_coef", None), counters])

    @state.setter
    def state(self, stored: Tree) -> None:
        parameters, log_ent_coef, counters = as_tensors(stored)
        self.model.set_parameters(parameters)
        vars(self.model).update(counters)
        if log_ent_coef is not None:
            self.model.log_ent_coef.data.copy_(log_ent_coef)

    @property
    def _averaged(self) -> list[torch.Tensor]:
        return [each for name, each in self.model.policy.named_parameters() if "target" not in name]

    def _seen(self, x: Array) -> Array:
        return self.spaces.observations(x, self.model.observation_space)

    @contextlib.contextmanager
    def _own_draws(self) -> Iterator[None]:
        """SB3 draws from the global generators. Seed them from `rng`, and restore them after."""
        seed, before = int(self.rng.integers(2**32)), torch.get_rng_state()
        numpys: Unchecked = np.random
        bits = numpys.get_bit_generator()
        torch.default_generator.manual_seed(seed)
        numpys.set_bit_generator(self.rng.bit_generator)
        self.spaces.action_space._np_random = self.rng
        try:
            with one_torch_thread():
                yield
        finally:
            torch.set_rng_state(before)
            numpys.set_bit_generator(bits)


class OnPolicyLearner(SB3Learner):
    """PPO or A2C, which train on each `n_steps` steps.

    Attributes:
        rollout: For each step since, its observation, action, reward, whether it ends an
            episode, and its value and log-probability.
        sampled: The last action as it was played, and as it was drawn, before any clipping.
    """

    saved = ("rollout", "sampled", "last_obs")
    sampled: tuple[Array, Array] | None = None
    last_obs: Array | None = None

    def __init__(self, *parts: Unchecked) -> None:
        super().__init__(*parts)
        self.rollout: list[list[Tree]] = []

    def reset(self) -> None:
        if self.rollout and not self.rollout[-1][3]:
            self._cut_short()

    def _sample(self, obs: Array) -> Array:
        policy, space = self.model.policy, self.model.action_space
        policy.set_training_mode(False)
        if self.model.use_sde and not self.rollout:
            policy.reset_noise()
        with torch.no_grad():
            distribution = policy.get_distribution(policy.obs_to_tensor(obs)[0])
            drawn = distribution.get_actions().cpu().numpy()
        played = drawn.reshape(1, *space.shape)
        if isinstance(space, spaces.Box):
            unsquashed = policy.unscale_action(played) if policy.squash_output else played
            played = unsquashed.clip(space.low, space.high)
        self.sampled = played[0], drawn
        return played

    def _learn(self, obs: Array, next_obs: Array, step: Step) -> None:
        model, sampled = self.model, self.sampled
        as_drawn = sampled is not None and np.array_equal(sampled[0], step.action)
        action = sampled[1] if sampled and as_drawn else np.array([step.action])
        with torch.no_grad():
            given = model.policy.obs_to_tensor(obs)[0], torch.as_tensor(action, device=model.device)
            value, log_probability, _ = model.policy.evaluate_actions(*given)
        scores = value.item(), log_probability.item()
        self.rollout.append([obs, action, step.reward, step.terminated, *scores])
        self.last_obs = next_obs
        if step.truncated and not step.terminated:
            self._cut_short()
        if len(self.rollout) == model.n_steps:
            self._train()

    def _cut_short(self) -> None:
        """Bootstrap a truncated episode: add γ·V(s′) to its last reward."""
        self.rollout[-1][2] += self.model.gamma * self._last_value().item()
        self.rollout[-1][3] = True

    def _last_value(self) -> torch.Tensor:
        with torch.no_grad():
            policy = self.model.policy
            return policy.predict_values(policy.obs_to_tensor(self.last_obs)[0])

    def _train(self) -> None:
        buffer, starts = self.model.rollout_buffer, True
        buffer.reset()
        for obs, action, reward, ends, *scores in self.rollout:
            buffer.add(obs, action, reward, starts, *torch.tensor(scores)[:, None])
            starts = ends
        buffer.compute_returns_and_advantage(self._last_value(), np.array([starts]))
        self.rollout = []
        self.model.train()


class OffPolicyLearner(SB3Learner):
    """DQN, SAC or TD3, which train on a replay buffer.

    Attributes:
        collected: The steps and the episodes since it last trained.
    """

    saved = ("replay", "collected")
    collected = 0, 0

    @property
    def replay(self) -> Tree:
        buffer = self.model.replay_buffer
        arrays = {name: each for name, each in vars(buffer).items() if isinstance(each, np.ndarray)}
        return (
            {name: each[: buffer.size()] for name, each in arrays.items()},
            buffer.pos,
            buffer.full,
        )

    @replay.setter
    def replay(self, stored: Tree) -> None:
        buffer = self.model.replay_buffer
        arrays, buffer.pos, buffer.full = stored
        for name, rows in arrays.items():
            getattr(buffer, name)[: len(rows)] = rows

    def _sample(self, obs: Array) -> Array:
        model = self.model
        model._last_obs = obs
        if model.use_sde and not self.collected[0]:
            model.actor.reset_noise()
        return model._sample_action(model.learning_starts, model.action_noise)[0]

    def _learn(self, obs: Array, next_obs: Array, step: Step) -> None:
        model, action, ends = self.model, np.array([step.action]), step.terminated or step.truncated
        if isinstance(model.action_space, spaces.Box):
            action = model.policy.scale_action(action)
        info = {"TimeLimit.truncated": ends and not step.terminated}
        model.replay_buffer.add(obs, next_obs, action, step.reward, ends, [info])
        model._on_step()
        if ends and model.action_noise is not None:
            model.action_noise.reset()
        self.collected = steps, _ = self.collected[0] + 1, self.collected[1] + ends
        if should_collect_more_steps(model.train_freq, *self.collected):
            return
        self.collected = 0, 0
        if model.num_timesteps > model.learning_starts and model.gradient_steps:
            gradient_steps = model.gradient_steps if model.gradient_steps > 0 else steps
            model.train(gradient_steps=gradient_steps, batch_size=model.batch_size)
