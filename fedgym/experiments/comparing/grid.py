"""What an experiment is made of, as plain data, and the runs that it calls for."""

import itertools
from typing import NamedTuple, NotRequired, TypeAlias, TypedDict

Plain: TypeAlias = "str | float | list[Plain] | dict[str, Plain] | None"

DEFAULT_TEAM = 8


class Description(TypedDict):
    """What a folder keeps of an env or agent."""

    name: Plain
    label: str
    arguments: dict[str, Plain]
    contents: NotRequired[str]  # a table's hash
    sites: NotRequired[list[str]]
    commonest: NotRequired[float]  # the share of a table's rows that have its commonest label
    per_site: NotRequired[bool]  # an env of which each agent gets its own
    solo: NotRequired[bool]  # an agent that takes no n_agents
    code: NotRequired[str | None]  # a hash of the user's code in it


class Budget(TypedDict, total=False):
    """One of the two."""

    episodes: int
    steps: int


class Settings(Budget):
    """All that tells one experiment from another."""

    envs: list[Description]
    agents: list[Description]
    seeds: list[int]
    n_agents: list[int]
    schedule: Plain
    eval_every: int | None
    metrics: dict[str, Plain]


class Key(NamedTuple):
    """A run. All but the seed are positions in the lists of the settings."""

    env: int
    agent: int
    size: int
    seed: int


def called(name: str, arguments: list[str]) -> str:
    """A label such as "FedLinUCB(alpha=1)", or with no arguments the name."""
    return f"{name}({', '.join(arguments)})" if arguments else name


def identity(entry: Description) -> list[object]:
    """The fields on which two descriptions of one env or agent must agree."""
    return [entry.get(field) for field in ("name", "label", "arguments", "contents")]


def keys_of(settings: Settings) -> list[Key]:
    """Seed by seed, so that a comparison that is cut short is still an even one."""
    envs, agents = enumerate(settings["envs"]), enumerate(settings["agents"])
    return [
        Key(e, a, size, seed)
        for seed, (e, env), (a, agent) in itertools.product(settings["seeds"], envs, agents)
        for size in range(len(settings["n_agents"]) if _is_swept(env, agent) else 1)
    ]


def team_sizes(settings: Settings, key: Key) -> list[int]:
    """Those that a run stands for. A solo agent's one run stands beside teams of every size."""
    env, agent = settings["envs"][key.env], settings["agents"][key.agent]
    if isinstance(own := agent["arguments"].get("n_agents"), int):
        return [own]
    if sites := env.get("sites"):
        return [len(sites)]
    return [settings["n_agents"][key.size]] if _is_swept(env, agent) else settings["n_agents"]


def joined(held: Settings, asked: Settings) -> Settings:
    """`held` with what is new in `asked` after it, so that every held run keeps its key."""
    one, other = dict(held), dict(asked)
    fixed = "episodes", "steps", "schedule", "eval_every", "metrics"
    if differing := [key for key in fixed if one.get(key) != other.get(key)]:
        raise ValueError(f"it differs in {', '.join(differing)}")
    return held | {
        "envs": _joined_entries("envs", held["envs"], asked["envs"]),
        "agents": _joined_entries("agents", held["agents"], asked["agents"]),
        "seeds": sorted({*held["seeds"], *asked["seeds"]}),
        "n_agents": list(dict.fromkeys(held["n_agents"] + asked["n_agents"])),
    }


def places(asked: Settings, whole: Settings) -> dict[Key, Key]:
    """For each run that is asked for, its key within `whole`."""
    envs = {entry["label"]: place for place, entry in enumerate(whole["envs"])}
    agents = {entry["label"]: place for place, entry in enumerate(whole["agents"])}
    found = {}
    for key in keys_of(asked):
        env, agent = asked["envs"][key.env], asked["agents"][key.agent]
        size = whole["n_agents"].index(asked["n_agents"][key.size]) if _is_swept(env, agent) else 0
        found[key] = Key(envs[env["label"]], agents[agent["label"]], size, key.seed)
    return found


def _is_swept(env: Description, agent: Description) -> bool:
    """Whether the experiment's `n_agents` makes any difference to this pair."""
    solo = agent.get("solo") and not env.get("per_site")
    return not (env.get("sites") or solo or "n_agents" in agent["arguments"])


def _joined_entries(
    kind: str, held: list[Description], asked: list[Description]
) -> list[Description]:
    entries = {entry["label"]: entry for entry in held}
    for entry in asked:
        if identity(entries.get(entry["label"], entry)) != identity(entry):
            raise ValueError(f"it differs in {kind}: its {entry['label']!r} is another {kind[:-1]}")
        entries[entry["label"]] = entry
    return list(entries.values())
