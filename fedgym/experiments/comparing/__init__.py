"""Many agents on the same envs and seeds, with results that survive an interruption."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Mapping, Sequence

import gymnasium as gym
from tqdm import tqdm

from fedgym.core import checks
from fedgym.core.files import PathLike
from fedgym.core.types import Keywords
from fedgym.experiments.comparing.comparison import Comparison
from fedgym.experiments.comparing.entries import Entry, Source, is_pair
from fedgym.experiments.comparing.experiment import Experiment
from fedgym.experiments.comparing.folder import Folder
from fedgym.experiments.comparing.grid import Key, places
from fedgym.experiments.comparing.playing import play
from fedgym.experiments.comparing.workers import on_cluster, on_processes
from fedgym.experiments.running.metrics import Metrics
from fedgym.wrappers.schedules import ScheduleLike

EntryLike = Entry | Source | tuple[Source, Keywords] | gym.Env
Entries = EntryLike | Sequence[EntryLike] | Mapping[str, EntryLike]


def compare(
    env: Entries,
    agents: Entries,
    *,
    episodes: int | None = None,
    steps: int | None = None,
    seeds: int | Sequence[int] = 5,
    n_agents: int | Sequence[int] | None = None,
    schedule: ScheduleLike | None = None,
    out: PathLike | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    eval_every: int | None = None,
    metrics: Metrics = None,
    save: PathLike | None = None,
) -> Comparison:
    """Run every agent on every env and seed, with the same instances, contexts and schedules.

    Args:
        env, agents: One, a list, or a dict from labels. Each is a name such as "LinUCB" or
            "LinearBandit(dim=5)", an import path "module:Name", a class or function, or a pair
            of one of those and a dict of arguments.
        episodes, steps: The budget of a run. For a table it is one pass by default. An agent
            that takes `total_episodes` or `total_steps` is told it, unless you set that.
        seeds: The number of seeds, or a list of them.
        n_agents: The size of each team, or a list of sizes to sweep. By default 8, or a table's
            number of sites.
        schedule: Who plays each episode, as in `fedgym.run`.
        out: A folder for tables and figures. Envs, agents, sizes and seeds are added to those
            that it holds, only the new runs are run, and all of them are reported.
        workers: How many local processes; by default one per core.
        cluster: The address of a Dask scheduler to use instead.
        eval_every: Measure the greedy return every so many steps.
        metrics: More to measure then, and at the end, as in `fedgym.run`.
        save: A file in which to save the first agent, trained on the first env, size and seed.
    """
    workers = None if workers is None else checks.integer("workers", workers)
    grid = _entries(env), _entries(agents)
    experiment = Experiment(*grid, episodes, steps, seeds, n_agents, schedule, eval_every, metrics)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Folder.claim(scratch if out is None else out, experiment.settings)
        if save is not None:  # played here, since a worker may have no shared disk
            play(experiment.job(Key(0, 0, 0, experiment.seeds[0])), save)
        place, failures = places(experiment.settings, folder.settings), {}
        keys = [key for key in place if not folder.has(place[key])]
        outcomes = (
            on_cluster(experiment, keys, cluster)
            if cluster and keys
            else on_processes(experiment, keys, workers)
        )
        with contextlib.closing(outcomes):
            for key, outcome in tqdm(outcomes, total=len(keys), unit=" runs", disable=None):
                if isinstance(outcome, str):
                    failures[experiment.labels(key)] = outcome
                else:
                    folder.write(place[key], outcome)
        comparison = Comparison(folder) if out is None else plot(out)
    comparison.failures = failures
    return comparison


def plot(folder: PathLike) -> Comparison:
    """Write a folder's tables and figures again, from the runs that it holds."""
    from fedgym.experiments.comparing.report import write_report  # workers need no matplotlib

    comparison = Comparison(held := Folder.open(folder))
    write_report(comparison, held.path)
    return comparison


def _entries(given: object) -> list[Entry]:
    if isinstance(given, Mapping):
        return [Entry.of(each, str(label)) for label, each in given.items()]
    if isinstance(given, list | tuple) and not is_pair(given):
        return [Entry.of(each) for each in given]
    return [Entry.of(given)]
