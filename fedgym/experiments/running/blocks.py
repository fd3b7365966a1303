"""The quick driver for frozen clients.

A frozen client is unaffected by the others until it next talks. So it plays a block of its
coming episodes at once and keeps those up to its first trigger, while the server takes the
exchanges in the order of the schedule. The actions and exchanges are those of stepping.
"""

import heapq
import math
from typing import NamedTuple, cast

import numpy as np

from fedgym.agents.federation import Federation
from fedgym.agents.lsvi.block import Block
from fedgym.agents.lsvi.learner import LSVILearner
from fedgym.agents.lsvi.method import ValueIteration
from fedgym.core.task import longest_episode
from fedgym.core.types import Array
from fedgym.envs.base import BatchEnv, bare
from fedgym.experiments.running.agents import plays_plainly
from fedgym.experiments.running.episode_log import EpisodeLog
from fedgym.federation.loop import Client
from fedgym.federation.triggers import Predictable
from fedgym.wrappers.agent_envs import AgentEnvs
from fedgym.wrappers.schedules import Schedule

WINDOW_ENTRIES = 2**22  # of the states drawn at a time
MAX_WINDOW = 2**16  # steps
BLOCK_ENTRIES = 2**17  # of the features scored at a time, which should stay in cache
SPARE_ENTRIES = 2**14  # scoring this many features costs about as much as starting a block


def play_in_blocks(team: object, envs: AgentEnvs, schedule: Schedule, log: EpisodeLog) -> None:
    """Play all the whole episodes that the budget holds, if this team and these envs allow."""
    if not (isinstance(team, Federation) and plays_plainly(team)):
        return
    if not (length := _episode_length(team, envs)):
        return
    entries = length * len(team.encoder.sizes)
    largest = max(1, min(MAX_WINDOW // length, WINDOW_ENTRIES // entries))
    while n := int(min(largest, log.episodes_left, min(log.steps_left, 2**62) // length)):
        n = math.ceil(min(n, (log.due - log.steps) / length))
        window = Window(team, envs, schedule.take(n), length)
        window.play()
        lengths = np.full(n, length)
        log.add_block(window.returns, lengths, window.agents, window.regrets, window.traffic)


def _episode_length(team: Federation, envs: AgentEnvs) -> int | None:
    """The length that every episode has, or None where blocks would differ from stepping."""
    trigger, method = team.trigger, team.method
    is_frozen = isinstance(method, ValueIteration) and not method.batch
    if not (isinstance(trigger, Predictable) and is_frozen):
        return None
    awaits_reply = any(client.outbox.waiting for client in team.clients)
    if awaits_reply or not (trigger.quiet_below > 0 and team.exploration.stateless):
        return None
    lengths = set()
    for env in envs.distinct:
        core = bare(env)
        if core is None or core.may_end_early:
            return None
        lengths.add(longest_episode(env))
    length = lengths.pop()
    n_steps = cast(ValueIteration, method).features.n_steps
    fits = length <= (n_steps if team.discount is None else trigger.patience)
    return int(length) if fits and not lengths and length <= MAX_WINDOW else None


class Draws(NamedTuple):
    """What an env would draw in the episodes that are played on it, a row for each."""

    env: BatchEnv
    starts: Array
    noise: Array


class Window:
    """A stretch of the schedule, with all its contexts and noise drawn beforehand."""

    def __init__(self, team: Federation, envs: AgentEnvs, agents: Array, length: int) -> None:
        self.team, self.envs, self.agents, self.length = team, envs, agents, length
        self.returns, self.regrets = np.empty((2, len(agents)))
        self.traffic = np.zeros((len(agents), 3), np.int64)
        self.waiting: list[tuple[int, int]] = []  # (episode, agent) of those that want to talk
        self.turns = _positions(agents)  # each agent's episodes that are still to be played
        self.draws: dict[int, Draws] = {}
        self.draw_of = np.empty(len(agents), np.int64)  # each episode's row in its env's draws
        for place, own in _positions(np.take(envs.place, agents)).items():
            agent = int(agents[own[0]])
            env = cast(BatchEnv, envs[agent].unwrapped)
            env.reseed(envs.claim_seed(agent))
            noise = env.noise.take(len(own) * length)
            noise = noise.reshape(len(own), length, *noise.shape[1:])
            self.draws[place] = Draws(env, env.starts.take(len(own)), noise)
            self.draw_of[own] = np.arange(len(own))

    def play(self) -> None:
        team = self.team
        for agent, turns in self.turns.items():
            if team.clients[agent].joined:
                self._advance(agent)
            else:
                heapq.heappush(self.waiting, (turns[0], agent))
        while self.waiting:
            episode, agent = heapq.heappop(self.waiting)
            client = team.clients[agent]
            before, interval = team.traffic.totals(), client.episodes
            (team.exchange if client.joined else team.join)(agent)
            for column, total in enumerate(team.traffic.totals()):
                self.traffic[episode, column] += total - before[column]
            self._advance(agent, interval)

    def _advance(self, agent: int, interval: int = 0) -> None:
        """Play an agent's episodes up to its next trigger, which is likely `interval` away."""
        client = self.team.clients[agent]
        while len(turns := self.turns[agent]):
            kept = self._play_block(agent, turns[: _block_size(client, interval)])
            self.turns[agent] = turns[kept:]
            if client.trigger(client):
                return heapq.heappush(self.waiting, (turns[kept - 1], agent))

    def _play_block(self, agent: int, episodes: Array) -> int:
        """Play these episodes, keep those up to where the trigger may fire, and say how many."""
        client = self.team.clients[agent]
        env, starts, noise = self.draws[self.envs.place[agent]]
        rows = self.draw_of[episodes]
        state, noise = starts.take(rows, axis=0), noise.take(rows, axis=0)
        returns, regrets = np.zeros(len(rows)), np.zeros(len(rows))
        block = Block(cast(LSVILearner, client.learner), self.length, *self._seen(env, state))
        for h in range(self.length):
            state, rewards, regret, terminated = env.move(state, block.act(), noise[:, h])
            block.observe(rewards)
            if self.team.looks_ahead:
                block.move_to(*self._seen(env, state), terminated)
            returns += rewards
            regrets += regret
        trigger = cast(Predictable, client.trigger)
        kept = block.keep(trigger.quiet_below, max(1, trigger.quiet_episodes(client)))
        client.episodes += kept
        client.samples += kept * self.length
        self.returns[episodes], self.regrets[episodes] = returns, regrets  # unkept ones are redone
        return kept

    def _seen(self, env: BatchEnv, state: Array) -> tuple[Array, Array | None]:
        """The encoded observations of a batch of states, and the legal actions there."""
        encoder, obs = self.team.encoder, env.show(state)
        x = encoder.encode(obs, (len(state),), checked=False)
        return x, encoder.legal(obs, x, env.legal(state))


def _block_size(client: Client, interval: int) -> int:
    """A little more than the episodes to its next trigger, if Σ width² keeps its recent pace."""
    trigger = cast(Predictable, client.trigger)
    features = cast(LSVILearner, client.learner).features
    share = min(client.learner.spent / trigger.quiet_below, 1)
    played = max(interval + client.episodes, 2)
    likely = played * (1 - share) / max(bool(interval) + share, 1 / 4)
    entries = features.layout.n_actions * features.n_features
    spare = max(likely / 8, min(played, SPARE_ENTRIES // entries))
    held = entries // features.layout.heads  # heads share their features
    most = min(BLOCK_ENTRIES // held, trigger.quiet_episodes(client))
    return max(1, min(math.ceil(likely + spare), most))


def _positions(labels: Array) -> dict[int, Array]:
    """Where each label occurs, in order."""
    order = np.argsort(labels, kind="stable")
    present, starts = np.unique(labels[order], return_index=True)
    return dict(zip(present.tolist(), np.split(order, starts[1:]), strict=True))
