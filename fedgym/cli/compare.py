"""`fedgym compare`, `fedgym run` and `fedgym plot`."""

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from fedgym.cli import Commands
from fedgym.core.types import Keywords

if TYPE_CHECKING:
    from fedgym.experiments.comparing import Comparison

# What a user with a table and no --agent wants to know. Alone, a site refits far more often
# than the team talks, since that costs it no messages.
TOGETHER = {"together": "AsyncNLinUCB(functions=kernel)"}
ALONE = {"alone": "Independent(functions=kernel, alpha=0.5)"}
TABLE_OPTIONS = ("data", "label", "site", "drop", "categorical", "encoding")


def add_commands(commands: Commands) -> None:
    parser = commands.add_parser("compare", help="compare agents on the same envs and seeds")
    add = parser.add_argument
    add("--env", action="append", default=[], help="such as LinearBandit or 'LinearMDP(dim=6)'")
    add("--agent", action="append", default=[], help="such as DQN, 'FedLinUCB(alpha=1)' or mod:Own")
    add("--episodes", type=int, help="per run, of all agents together")
    add("--steps", type=int, help="a budget in steps instead")
    add("--seeds", type=int, default=5, help="how many (default 5)")
    add("--n-agents", type=int, help="the size of a team (default 8, or a table's sites)")
    add("--schedule", help="uniform, round_robin, zipf, bursty or sequential")
    add = parser.add_argument_group("your own table, in place of --env").add_argument
    add("--data", metavar="FILE", help="CSV, TSV, Parquet or Excel")
    add("--label", metavar="COLUMN", help="what to predict")
    add("--site", metavar="COLUMN", help="whose row it is")
    add("--drop", metavar="COLUMN", action="append", help="leave this column out")
    add("--categorical", metavar="COLUMN", action="append", help="take this column as categories")
    add("--encoding", help="of a text file that is not UTF-8, such as cp1252")
    parser.set_defaults(handler=run_comparison)

    from_file = commands.add_parser("run", help="run the grid that a TOML file describes")
    from_file.add_argument("file", type=Path)
    from_file.set_defaults(handler=run_file)
    for each in (parser, from_file):
        each.add_argument("--out", type=Path, help="the folder for runs, tables and figures")
        each.add_argument("--workers", type=int, help="local processes (default: one per core)")
        each.add_argument("--cluster", metavar="ADDRESS", help="a Dask scheduler to run on")

    redraw = commands.add_parser("plot", help="write a folder's tables and figures again")
    redraw.add_argument("folder", type=Path)
    redraw.set_defaults(handler=run_plot)


def run_comparison(arguments: argparse.Namespace) -> int:
    from fedgym.experiments.comparing import compare
    from fedgym.experiments.comparing.entries import Entry

    envs, agents = arguments.env, arguments.agent
    if table := _given(arguments, *TABLE_OPTIONS):
        if not {"data", "label"} <= set(table):
            raise ValueError("a table needs both --data and --label")
        envs = [*envs, Entry("DatasetBandit", table, Path(table["data"]).name)]
        agents = agents or TOGETHER | ALONE
    if not envs or not agents:
        raise ValueError("compare needs --env and --agent, or --data and --label")
    names = "episodes", "steps", "seeds", "n_agents", "schedule", "out", "workers", "cluster"
    return show(compare(envs, agents, **_given(arguments, *names)), arguments.out)


def run_file(arguments: argparse.Namespace) -> int:
    from fedgym.experiments.comparing import compare
    from fedgym.experiments.comparing.file import read_experiment

    settings = read_experiment(arguments.file) | _given(arguments, "out", "workers", "cluster")
    return show(compare(**settings), settings["out"])


def run_plot(arguments: argparse.Namespace) -> int:
    from fedgym.experiments.comparing import plot

    return show(plot(arguments.folder), arguments.folder)


def show(comparison: "Comparison", out: Path | None) -> int:
    """Print it, and return 1 if any run failed."""
    if len(comparison.runs):
        print(comparison, "\n\nMeans over seeds, with 95% intervals.")
    if out:
        print(f"Tables and figures are in {out}")
    for number, ((env, agent, seed), error) in enumerate(comparison.failures.items()):
        shown = error.strip().splitlines()[-1] if number else error.strip()
        print(f"failed: {agent} on {env}, seed {seed}: {shown}", file=sys.stderr)
    return int(bool(comparison.failures))


def _given(arguments: argparse.Namespace, *names: str) -> Keywords:
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}
