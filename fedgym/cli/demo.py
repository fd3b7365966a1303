"""`fedgym demo` and `fedgym list`."""

import argparse
import inspect
from pathlib import Path

from fedgym import registry
from fedgym.cli import Commands


def add_commands(commands: Commands) -> None:
    demo = commands.add_parser("demo", help="watch eight agents learn together")
    demo.add_argument("--out", type=Path, default="fedgym-demo.png", help="the figure's file")
    demo.add_argument("--seed", type=int, default=0)
    demo.add_argument("--quick", action="store_true", help="play a twentieth of the episodes")
    demo.set_defaults(handler=run_demo)
    commands.add_parser("list", help="show the envs and agents").set_defaults(handler=show_list)


def run_demo(arguments: argparse.Namespace) -> None:
    from fedgym.experiments.demo import demo

    arguments.out.parent.mkdir(parents=True, exist_ok=True)
    print("Eight agents learn together, alone, and with all data pooled ...", flush=True)
    table, figure = demo(arguments.seed, arguments.quick)
    print(table.to_string(index=False, float_format="{:,.1f}".format))
    figure.savefig(arguments.out)
    print(f"Saved {arguments.out}")


def show_list(arguments: argparse.Namespace) -> None:
    print("Envs")
    for name, (_, summary) in registry.ENVS.items():
        print(f"  {registry.env_id(name):<33}{summary}")
    print("\nAgents")
    for name, cls in sorted(registry.agent_classes().items()):
        print(f"  {name:<26}{(inspect.getdoc(cls) or '').splitlines()[0]}")
