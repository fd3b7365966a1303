"""`fedgym serve`, `fedgym token` and `fedgym status`."""

import argparse
import contextlib
import json
from pathlib import Path

from fedgym.cli import Commands
from fedgym.core import checks


def add_commands(commands: Commands) -> None:
    serve = commands.add_parser("serve", help="serve a team to sites on other machines")
    serve.add_argument("file", type=Path, help="a TOML file with the agent and the env or task")
    serve.add_argument("--host", default="127.0.0.1", help="by default, this machine only")
    serve.add_argument("--port", type=int, default=8000, help="0 takes any free one")
    serve.add_argument("--tls-cert", type=Path, metavar="PEM", help="serve HTTPS with this")
    serve.add_argument("--tls-key", type=Path, metavar="PEM", help="the certificate's key")
    serve.set_defaults(handler=run_server)

    token = commands.add_parser("token", help="let a site in, or shut it out")
    token.add_argument("action", choices=["add", "revoke"])
    token.add_argument("site")
    token.set_defaults(handler=change_token)

    status = commands.add_parser("status", help="show what each site has sent")
    status.add_argument("--json", action="store_true")
    status.set_defaults(handler=show_status)
    for parser in (serve, token, status):
        parser.add_argument("--state", type=Path, required=True, help="the server's folder")


def run_server(arguments: argparse.Namespace) -> None:
    for module in ("fastapi", "uvicorn"):
        checks.require(module, "server")
    from fedgym.service.app import serve

    tls = arguments.tls_cert, arguments.tls_key
    if any(tls) and not all(path and path.is_file() for path in tls):
        raise ValueError(f"--tls-cert and --tls-key must both name files, got {tls[0]}, {tls[1]}")
    port = checks.integer("--port", arguments.port, 0, 65535)
    serve(arguments.file, arguments.state, arguments.host, port, tls if any(tls) else None)


def change_token(arguments: argparse.Namespace) -> None:
    from fedgym.service.database import Database

    adding = arguments.action == "add"
    with contextlib.closing(Database(arguments.state, create=adding)) as database:
        if adding:
            print(database.add_token(arguments.site))
        else:
            database.revoke_token(arguments.site)


def show_status(arguments: argparse.Namespace) -> None:
    from fedgym.service.database import Database

    with contextlib.closing(Database(arguments.state, create=False)) as database:
        status = database.status()
    if arguments.json:
        return print(json.dumps(status, indent=2))
    print(f"{'samples':>12}{'uploads':>9}  {'last upload':<27}site")
    for name, site in status["sites"].items():
        counts = f"{site['samples']:>12,}{site['uploads']:>9,}"
        print(f"{counts}  {site['last_upload'] or '-':<27}{name}{' (revoked)' * site['revoked']}")
    print(f"{status['samples']:>12,}{status['uploads']:>9,}  in all")
