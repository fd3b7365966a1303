"""Logging what an agent plays."""

import copy
import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from fedgym.agents.base import Agent, Member
from fedgym.core import checks
from fedgym.core.observations import Encoder
from fedgym.core.randomness import generator
from fedgym.core.task import Task, longest_episode
from fedgym.core.types import Array, Observation, Unchecked
from fedgym.data.logs.log import Log
from fedgym.data.logs.sites import Name, labels
from fedgym.experiments.running.agents import AgentLike, sites_of_models, whole
from fedgym.experiments.running.evaluation import MAX_STEPS
from fedgym.experiments.running.sb3 import predict_of
from fedgym.wrappers.agent_envs import AgentEnvs, EnvLike
from fedgym.wrappers.schedules import Schedule, ScheduleLike


def record(
    agent: AgentLike,
    env: EnvLike,
    episodes: int,
    seed: int | None = None,
    schedule: ScheduleLike | None = None,
) -> Log:
    """A log of `agent` playing as it does now. It does not learn, and one of ours does not change.

    Args:
        agent: An agent or team of ours, anything with `act` or `predict`, a function from an
            observation to an action, or a list of these. Each member of a team is a site, by its
            number or its name in a table. The log has probabilities if the agent has the method
            `probabilities`.
        env: One that the agents share, a factory, or one for each.
        episodes: How many, of all agents together. An env with no limit is cut at 1,000 steps.
        seed: Fixes the episodes, and the actions that are drawn from probabilities.
        schedule: Who plays each, as in `fedgym.run`; by default each in turn.
    """
    team: Unchecked = whole(agent)
    members = list(team) if isinstance(team, Agent | list | tuple) else [team]
    task = getattr(getattr(members[0], "team", None), "task", None)
    envs = AgentEnvs(env, len(members), schema=task and task.schema, names=sites_of_models(team))
    envs.seed(seed)
    rule = "round_robin" if schedule is None and envs.owners is None else schedule
    turns = Schedule(rule, len(members), checks.integer("episodes", episodes), seed, envs.owners)
    names = envs.sites or _sites_of(members)
    shown = Encoder(Task.from_env(envs[0]))
    checks.integer("the number of actions", shown.task.n_actions)  # which refuses a Box
    rng, columns = generator(seed, "record"), defaultdict(list)
    for index in turns.take(episodes).tolist():
        own, (obs, info) = envs[index], envs.reset(index)
        limit = MAX_STEPS if (longest := longest_episode(own)) == math.inf else int(longest)
        for step in range(limit):
            obs, mask = copy.deepcopy(obs), info.get("action_mask")
            if (chances := _chances(members[index], obs, mask, step)) is None:
                action, chance = _action(members[index], obs, mask), None
            else:
                place = rng.choice(len(chances), p=chances / chances.sum())
                action, chance = place + shown.first_action, chances[place]
            following, reward, terminated, truncated, info = own.step(action)
            truncated = truncated or (step == limit - 1 and not terminated)
            row = {
                "observations": obs, "actions": int(action), "rewards": reward,
                "probabilities": chance, "next_observations": copy.deepcopy(following),
                "terminated": terminated, "truncated": truncated, "sites": names[index],
                "masks": mask, "next_masks": info.get("action_mask"),
            }  # fmt: skip
            for name, value in row.items():
                columns[name].append(value)
            obs = following
            if terminated or truncated:
                break
    filled: Unchecked = {k: v for k, v in columns.items() if all(each is not None for each in v)}
    schema = shown.task.schema if envs.schema else None  # a wrapper may undo it
    return Log(**filled, schema=schema)


def _sites_of(members: list[Unchecked]) -> Sequence[Name]:
    """The members of one team are logged under the names by which it knows them."""
    if not all(isinstance(each, Member) and each.team is members[0].team for each in members):
        return range(len(members))
    known = labels(members[0].team.site_names, len(members[0].team))
    return [known[each.index] for each in members]


def _chances(member: Unchecked, obs: Observation, mask: Array | None, step: int) -> Array | None:
    if isinstance(member, Member):
        _, x, legal = member.team._read_batch(obs, mask)
        return member.team._probabilities(member.index, x, legal, step)[0]
    if hasattr(member, "probabilities"):
        return np.asarray(member.probabilities(obs, *[mask] * (mask is not None)), float)
    return None


def _action(member: Unchecked, obs: Observation, mask: Array | None) -> int:
    if hasattr(member, "act"):
        return member.act(obs, *[mask] * (mask is not None))
    return int(predict_of(member)(obs)[0] if hasattr(member, "predict") else member(obs))
