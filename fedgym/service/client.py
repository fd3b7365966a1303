"""Connecting a site to its server."""

import contextlib
import datetime
import logging

from fedgym.core import checks
from fedgym.core.files import PathLike, as_path
from fedgym.federation.privacy import Privacy, Promise
from fedgym.service import compatibility
from fedgym.service.connection import Connection
from fedgym.service.decisions import Retention
from fedgym.service.journal import Journal
from fedgym.service.site import RemoteAgent

log = logging.getLogger("fedgym.site")

Seconds = float | datetime.timedelta
WEEK = 7 * 24 * 3600
REFRESH = 30


def connect(
    url: str,
    token: str,
    *,
    seed: int | None = None,
    timeout: float = 5,
    state: PathLike | None = None,
    index: int = 0,
    ca_file: PathLike | None = None,
    tls_proxy: bool = False,
    background: bool = False,
    refresh: Seconds | None = REFRESH,
    expire_after: Seconds | None = None,
    default_reward: float | None = None,
    keep: Seconds | None = None,
    adopt: bool = False,
    allow_rows: bool = False,
    min_batch: int | None = None,
    privacy: Privacy | None = None,
    device: str = "cpu",
) -> RemoteAgent:
    """An agent that learns with the server at `url`. Threads may share it.

    Args:
        url: As `fedgym serve` prints it.
        token: As `fedgym token add` prints it. A wrong one raises PermissionError.
        seed: Fixes what the agent draws.
        timeout: The seconds that an exchange may wait for the network.
        state: A folder in which unsent data and pending decisions survive a crash. With one that
            was used before, the agent also starts while the server is away. Processes may share it.
        index: The member of a team with this `seed` whose random stream it uses.
        ca_file: The certificate to trust, for a server whose own is not publicly signed.
        tls_proxy: Allow http:// to another machine, since a proxy or a tunnel encrypts it.
        background: Let `observe` and `reward` return without waiting for an exchange.
        refresh: Download the model whenever this many seconds have passed with no exchange.
            With None, an idle site does not hear of a rollback.
        expire_after: The seconds for which a decision waits for its reward; by default a week.
        default_reward: The reward of a decision that expires unanswered. With no
            `expire_after`, a site that has only reported clicks, or whose default is 0, counts a
            decision as 0 once it has waited longer than nearly all answered ones.
        keep: The seconds for which a decision stays in `log`, and an upload is kept in case the
            server loses it. It is at least `expire_after`, and by default a week if there is a
            `default_reward`.
        adopt: Deliver what `state` holds to this server, though it was kept for another.
        allow_rows: Agree to a server that wants rows, and not only sums or weights.
        min_batch: Refuse a server whose batches may have fewer rows than this.
        privacy: Refuse a server whose own `privacy` has a larger ε or δ than this.
        device: Where an `AsyncDQN` site keeps its network, wherever the server keeps its own.
    """
    index = checks.integer("index", index, low=0)
    guesses = expire_after is None and not default_reward
    lifetime = WEEK if expire_after is None else _seconds("expire_after", expire_after)
    kept = WEEK * (default_reward is not None) if keep is None else _seconds("keep", keep)
    refresh = None if refresh is None else _seconds("refresh", refresh)
    asked = Promise.of(min_batch, privacy)
    with contextlib.ExitStack() as opened:
        connection = Connection(url, token, timeout, ca_file, tls_proxy)
        opened.callback(connection.close)
        journal = Journal(None if state is None else as_path(state))
        opened.callback(journal.close)
        try:
            about, is_away = connection.call("team"), False
        except ConnectionError as outage:
            if not journal.read("team"):
                raise
            log.warning("%s. The site starts with the model in %s", outage, journal.folder)
            about, is_away = journal.read("team")[0], True
        if "device" in about["arguments"]:
            about["arguments"]["device"] = str(device)
        team = compatibility.join(about, journal, adopt, asked, allow_rows is True)
        if default_reward is not None:
            limits = team.reward_limits or (-checks.LARGEST, checks.LARGEST)
            default_reward = checks.number("default_reward", default_reward, *limits, ends="[]")
        limits = team.reward_limits or (0, 0)
        private = bool(team.promise.privacy)
        guesses = guesses and not private and limits[0] <= 0
        clock = connection.server_time
        retention = Retention(lifetime, clock, default_reward, guesses, kept, private)
        agent = RemoteAgent(
            team, about, connection, journal, retention, seed, index, background, refresh
        )
        opened.callback(agent.uploader.stop)
        if not is_away:
            with contextlib.suppress(ConnectionError):  # then the first exchange does it
                agent.uploader.reconcile()
        agent._start(about.get("join", False))
        opened.pop_all()
    return agent


def _seconds(name: str, span: Seconds) -> float:
    seconds = span.total_seconds() if isinstance(span, datetime.timedelta) else span
    return checks.number(f"{name}, in seconds,", seconds, 0, 100 * 52 * WEEK, ends="(]")
