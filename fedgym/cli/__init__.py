"""The `fedgym` command. Each module here adds its subcommands through `add_commands`."""

import argparse
import importlib
import pkgutil
import sys
from collections.abc import Sequence
from typing import TypeAlias

from fedgym import __version__

# What `add_subparsers` returns has no public name.
Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="fedgym", description="Cooperative and federated reinforcement learning."
    )
    parser.add_argument("--version", action="version", version=f"fedgym {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}").add_commands(commands)
    arguments = parser.parse_args(argv)
    try:
        return arguments.handler(arguments) or 0
    except (ValueError, OSError, ImportError) as error:
        print(f"fedgym: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("fedgym: interrupted", file=sys.stderr)
        return 130
