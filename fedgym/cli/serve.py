"""`fedgym serve`, and the commands that look after its state folder."""

import argparse
import contextlib
import json
import logging
import os
import sys
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from fedgym.cli import Commands, given
from fedgym.core import checks
from fedgym.core.types import Keywords

if TYPE_CHECKING:
    from fedgym.service.database import Database


def add_commands(commands: Commands) -> None:
    serve = commands.add_parser("serve", help="serve a team to sites on other machines")
    serve.add_argument("file", type=Path, help="a TOML file with the agent and the env or task")
    serve.set_defaults(handler=run_server)

    site = commands.add_parser("site", help="serve a site's decisions as JSON")
    add = site.add_argument
    add("url", help="the team's server. The token is taken from FEDGYM_TOKEN")
    add("--state", type=Path, required=True, help="the site's folder")
    add("--workers", type=int, default=1, help="processes, which share the folder")
    add("--expire-after", type=float, metavar="SECONDS", help="how long to wait for a reward")
    add("--default-reward", type=float, help="the reward of a decision that expires unanswered")
    add("--keep", type=float, metavar="SECONDS", help="how long a decision stays in the log")
    add("--allow-rows", action="store_true", help="agree to a server that wants rows")
    add("--min-batch", type=int, help="refuse a server whose batches may be smaller")
    add("--adopt", action="store_true", help="deliver what the folder holds to a new server")
    add("--ca-file", type=Path, metavar="PEM", help="the server's certificate, to trust")
    add("--tunnel", action="store_true", help="a tunnel encrypts the way to an http:// server")
    site.set_defaults(handler=run_site)
    for parser, port in ((serve, 8000), (site, 8080)):
        add = parser.add_argument
        add("--host", default="127.0.0.1", help="by default, this machine only")
        add("--port", type=int, default=port, help="0 takes any free one")
        add("--tls-cert", type=Path, metavar="PEM", help="serve HTTPS with this")
        add("--tls-key", type=Path, metavar="PEM", help="the certificate's key")
        add("--tls-proxy", action="store_true", help="a proxy in front does the TLS")

    token = commands.add_parser(
        "token", help="let a site in, shut it out, or confirm it after a restore"
    )
    token.add_argument("action", choices=["add", "revoke", "confirm"])
    token.add_argument("sites", nargs="+", metavar="site")
    token.set_defaults(handler=change_token)

    status = commands.add_parser("status", help="show what each site has sent")
    status.add_argument("--json", action="store_true", help="for a program to read")
    status.set_defaults(handler=show_status)

    backup = commands.add_parser("backup", help="copy a server's state, also while it runs")
    backup.add_argument("out", type=Path, help="a new folder, which is then a state folder")
    backup.set_defaults(handler=back_up)

    forget = commands.add_parser("forget", help="erase a site's data from the disk and the model")
    forget.add_argument("site")
    forget.add_argument(
        "--since", metavar="TIME", help="only uploads from then on: 2026-01-31T14:00Z"
    )
    forget.set_defaults(handler=erase)

    rollback = commands.add_parser("rollback", help="take the team back to its model of some time")
    rollback.add_argument("time", metavar="TIME", help="such as 2026-01-31T14:00Z")
    rollback.add_argument("--yes", action="store_true", help="do not ask first")
    rollback.set_defaults(handler=roll_back)
    for parser in (serve, token, status, backup, forget, rollback):
        parser.add_argument("--state", type=Path, required=True, help="the server's folder")


def run_server(arguments: argparse.Namespace) -> None:
    port, tls = _listening(arguments)
    from fedgym.service.app import serve

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    serve(arguments.file, arguments.state, arguments.host, port, tls if any(tls) else None)


def run_site(arguments: argparse.Namespace) -> None:
    port, (certificate, key) = _listening(arguments)
    from fedgym.service import web, wire

    is_reachable = arguments.tls_proxy or not wire.is_loopback(arguments.host)
    if is_reachable and not os.environ.get(web.KEY):
        raise ValueError(
            f"other machines could reach this site: set {web.KEY} to a secret for them"
        )
    options = given(arguments, "url", "state", "ca_file", "adopt") | {"tls_proxy": arguments.tunnel}
    options |= given(arguments, "expire_after", "default_reward", "keep", "allow_rows", "min_batch")
    workers = checks.integer("--workers", arguments.workers, high=256)
    tls = {"ssl_certfile": certificate, "ssl_keyfile": key}
    web.serve(options, arguments.host, port, workers, tls)


def _listening(arguments: argparse.Namespace) -> tuple[int, tuple[Path, Path]]:
    """The port, and the certificate with its key."""
    for module in ("fastapi", "uvicorn", "prometheus_client"):
        checks.require(module, "server")
    from fedgym.service.wire import is_loopback

    tls = arguments.tls_cert, arguments.tls_key
    if any(tls) and not all(path and path.is_file() for path in tls):
        raise ValueError(f"--tls-cert and --tls-key must both name files, got {tls[0]}, {tls[1]}")
    if not (any(tls) or arguments.tls_proxy or is_loopback(arguments.host)):
        raise ValueError(
            f"secrets would reach --host {arguments.host!r} in the clear: pass --tls-cert and "
            "--tls-key, or --tls-proxy if a proxy in front of this server does the TLS"
        )
    return checks.integer("--port", arguments.port, 0, 65535), tls


def change_token(arguments: argparse.Namespace) -> None:
    if arguments.action == "add" and not arguments.state.exists():
        print(f"{arguments.state} is a new state folder", file=sys.stderr)
    with _opened(arguments.state, create=arguments.action == "add") as database:
        for site in arguments.sites:
            if arguments.action == "add":
                print(database.add_token(site))
            elif arguments.action == "revoke":
                database.revoke_token(site)
            else:
                database.confirm_token(site)


def show_status(arguments: argparse.Namespace) -> None:
    with _opened(arguments.state) as database:
        status = database.status()
    if arguments.json:
        return print(json.dumps(status, indent=2))
    print(f"     samples  uploads  waiting  wild  mean reward  {'last upload':<27}site")
    for name, site in status["sites"].items():
        mean = "-" if site["mean_reward"] is None else f"{site['mean_reward']:.4g}"
        token = " (revoked)" if site["revoked"] else "" if site["confirmed"] else " (unconfirmed)"
        aside = " (set aside)" * site["set_aside"]
        print(f"{_counts(site)}{mean:>13}  {site['last_upload'] or '-':<27}{name}{token}{aside}")
    print(f"{_counts(status)}  in all")
    for name, site in status["sites"].items():
        for warning in site["warnings"]:
            print(f"warning: {name} is far from the other sites: {warning}")


def _counts(of: Keywords) -> str:
    return "{samples:>12,}{uploads:>9,}{waiting:>9,}{wild:>6,}".format_map(of)


def back_up(arguments: argparse.Namespace) -> None:
    from fedgym.service.admin import backup

    with _opened(arguments.state) as database:
        backup(database, arguments.out)
    print(f"Backed up to {arguments.out}")


def erase(arguments: argparse.Namespace) -> None:
    from fedgym.service.admin import forget

    since = None if arguments.since is None else _time("--since", arguments.since)
    with _opened(arguments.state) as database:
        samples = forget(database, [arguments.site], since)
    print(f"Erased {samples:,} samples of {arguments.site}" + f" since {since}" * bool(since))


def roll_back(arguments: argparse.Namespace) -> int:
    from fedgym.service.admin import forget, samples_since

    since = _time("TIME", arguments.time)
    with _opened(arguments.state) as database:
        samples = samples_since(database, database.sites(), since)
        question = (
            f"Erase for good the {samples:,} samples uploaded since {since}? Rows that were "
            "decided earlier go too, if they were uploaded after that. [y/N] "
        )
        try:
            answer = "yes" if arguments.yes else input(question)
        except EOFError:
            answer = "no"
        if answer.strip().lower() not in ("y", "yes"):
            print("Nothing was erased. To go on without being asked, pass --yes")
            return 1
        print(f"Erased {forget(database, database.sites(), since):,} samples since {since}")
    return 0


def _time(name: str, typed: str) -> datetime:
    """With no zone, it is this machine's."""
    try:
        moment = datetime.fromisoformat(typed).astimezone()
    except ValueError:
        raise ValueError(f"{name} must be a time like 2026-01-31T14:00Z, got {typed!r}") from None
    if moment > datetime.now().astimezone():
        raise ValueError(f"{name} is in the future, at {moment}: check its zone")
    return moment


def _opened(folder: Path, create: bool = False) -> contextlib.closing["Database"]:
    from fedgym.service.database import Database

    return contextlib.closing(Database(folder, create))
