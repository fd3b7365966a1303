"""`fedgym compare`, `fedgym run` and `fedgym plot`."""

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from fedgym.cli import Commands, given
from fedgym.cli.tables import COLUMN_OPTIONS, FILE_OPTIONS, add_column_options, add_file_options

if TYPE_CHECKING:
    from fedgym.experiments.comparing import Comparison

# What a user with a table and no --agent wants to know. Alone, a site refits far more often
# than the team talks, since that costs it no messages.
TOGETHER = {"together": "AsyncNLinUCB(functions=kernel)"}
SUMS = {"sums": "Federation(functions=kernel, share=sums)"}
ALONE = {"alone": "Independent(functions=kernel, alpha=0.5)"}
PERSONAL = {"personal": "Federation(functions=kernel, personal=True)"}


def add_commands(commands: Commands) -> None:
    parser = commands.add_parser("compare", help="compare agents on the same envs and seeds")
    add = parser.add_argument
    add(
        "--env",
        action="append",
        default=[],
        help="such as LinearBandit or 'LinearMDP(dim=6)'; repeat it for more",
    )
    add(
        "--agent",
        action="append",
        default=[],
        help="such as DQN, 'FedLinUCB(alpha=1)' or mod:Own; repeat it for more",
    )
    add("--episodes", type=int, help="per run, of all agents together")
    add("--steps", type=int, help="a budget in steps instead")
    add("--seeds", type=int, default=5, help="how many (default 5)")
    add("--n-agents", type=sizes, nargs="+", metavar="M", action="extend",
        help="the size of a team, or several to sweep (default 8, or a table's sites)")  # fmt: skip
    add("--eval-every", type=int, metavar="STEPS", help="measure the greedy return this often")
    add("--metrics", nargs="+", metavar="NAME", help="more to measure: q_error")
    add("--schedule", help="uniform, round_robin, zipf, bursty or sequential")
    own = parser.add_argument_group("your own table, in place of --env")
    own.add_argument("--data", metavar="FILE", help="CSV, TSV, Parquet or Excel")
    add_column_options(own.add_argument)
    add_file_options(own.add_argument)
    own.add_argument("--schema", metavar="FILE", help="a saved schema to encode the table with")
    own.add_argument("--save", type=Path, metavar="MODEL", help="where to save the first agent")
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
    add = redraw.add_argument_group("one figure of your choice, in place of those").add_argument
    add("--x", metavar="COLUMN", help="such as n_agents, alpha, messages or bytes (default: time)")
    add("--y", metavar="COLUMN", help="a measure (default: regret)")
    add("--hue", metavar="COLUMN", help="what tells lines apart (default: the agent)")
    add("--out", type=Path, metavar="FILE", help="a PNG, PDF or SVG (default: in the folder)")
    redraw.set_defaults(handler=run_plot)


def sizes(text: str) -> list[int]:
    """Either "4" or "1,4,16"."""
    return [int(size) for size in text.strip("[,]").split(",")]


def run_comparison(arguments: argparse.Namespace) -> int:
    from fedgym.experiments.comparing import compare
    from fedgym.experiments.comparing.entries import Entry

    envs, agents = arguments.env, arguments.agent
    if table := given(arguments, "data", "schema", *COLUMN_OPTIONS, *FILE_OPTIONS):
        if "data" not in table or not {"label", "schema"} & set(table):
            raise ValueError("a table needs both --data and --label")
        envs = [*envs, Entry("DatasetBandit", table, Path(table["data"]).name)]
        agents = agents or TOGETHER | SUMS | ALONE | (PERSONAL if "site" in table else {})
    if not envs or not agents:
        raise ValueError("compare needs --env and --agent, or --data and --label")
    names = "episodes", "steps", "seeds", "schedule", "eval_every", "out", "workers", "cluster"
    n_agents = arguments.n_agents and [size for some in arguments.n_agents for size in some]
    options = given(arguments, *names, "metrics", "save")
    comparison = compare(envs, agents, n_agents=n_agents, **options)
    return show(comparison, arguments.out)


def run_file(arguments: argparse.Namespace) -> int:
    from fedgym.experiments.comparing import compare
    from fedgym.experiments.comparing.file import read_experiment

    settings = read_experiment(arguments.file) | given(arguments, "out", "workers", "cluster")
    return show(compare(**settings), settings["out"])


def run_plot(arguments: argparse.Namespace) -> int:
    from fedgym.experiments.comparing import Comparison, plot
    from fedgym.experiments.comparing.folder import Folder
    from fedgym.experiments.comparing.report import figure_name
    from fedgym.experiments.figures import save_figure

    if not given(arguments, "x", "y", "hue", "out"):
        return show(plot(arguments.folder), arguments.folder)
    comparison = Comparison(Folder.open(arguments.folder))
    figure = comparison.plot(arguments.x, arguments.y, arguments.hue)
    name = figure_name(arguments.x or comparison.unit, arguments.y or "regret")
    endings = [arguments.folder / f"{name}.{ending}" for ending in ("png", "pdf")]
    for path in [arguments.out] if arguments.out else endings:
        save_figure(figure, path)
        print(f"Saved {path}")
    return 0


def show(comparison: "Comparison", out: Path | None) -> int:
    """Print it, and return 1 if any run failed."""
    if len(comparison.runs):
        print(comparison)
    if comparison.runs["seed"].nunique() > 1:
        print("\nMeans over seeds, with 95% intervals.")
    if out:
        print(f"Tables and figures are in {out}")
    for number, ((env, agent, seed), error) in enumerate(comparison.failures.items()):
        shown = error.strip().splitlines()[-1] if number else error.strip()
        print(f"failed: {agent} on {env}, seed {seed}: {shown}", file=sys.stderr)
    return int(bool(comparison.failures))
