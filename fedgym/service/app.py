"""The HTTP routes."""

import asyncio
import contextlib
import logging
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal, NoReturn, TypeVar

import uvicorn
from fastapi import FastAPI, HTTPException, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.requests import ClientDisconnect

from fedgym.service import wire
from fedgym.service.config import read_config
from fedgym.service.database import Database
from fedgym.service.metrics import exposition
from fedgym.service.server import DurableServer, Misdirected

log = logging.getLogger("fedgym.server")

T = TypeVar("T")
BINARY = "application/octet-stream"
GRACE_SECONDS = 5  # for requests that are open when it is told to stop
Route = Literal["exchange", "reconcile"]


class Routes:
    """Exchanges queue for one thread, which leaves the event loop free for the other routes."""

    def __init__(self, server: DurableServer, folder: Path) -> None:
        self.server, self.database = server, Database(folder)
        self.planner = ThreadPoolExecutor(1)
        self.assembling: dict[str, tuple[str, bytearray]] = {}  # for each site, one upload
        self.failure: str | None = None
        self.refusals = 0

    async def health(self) -> dict[str, str]:
        if self.failure:
            raise HTTPException(503, self.failure)
        return {"status": "ok"}

    async def metrics(self, request: Request) -> Response:
        self._site_of(request)

        def read() -> bytes:
            with contextlib.closing(Database(self.database.folder)) as own:
                return exposition(own.status(), not self.failure, self.refusals)

        return Response(await asyncio.to_thread(read), media_type=CONTENT_TYPE_LATEST)

    async def team(self, request: Request) -> Response:
        site = self._site_of(request)
        if self.database.fact("erasure") != self.server.erasure:
            await self._planned(self.server.catch_up)
        return Response(wire.encode(self.server.welcome(site)), media_type=BINARY)

    async def older_site(self, request: Request) -> NoReturn:
        """Answer 401, since every older release then shows the message and keeps its data."""
        cause = "this site runs an older release of fedgym than its server: upgrade fedgym here"
        raise self._refusal(_sender(request), 401, cause)

    async def not_a_site(self) -> NoReturn:
        raise HTTPException(404, "this is the team's server: send decisions to a `fedgym site`")

    async def whole(self, request: Request, route: Route) -> Response:
        site = self._site_of(request)
        return await self._answer(route, site, await self._body(site, request))

    async def part(
        self, request: Request, route: Route, name: str, start: int, total: int
    ) -> Response:
        """One part of a large message, from byte `start` on. The last part gets the reply."""
        site = self._site_of(request)
        piece = await self._body(site, request)
        if max(total, start + len(piece)) > (limit := self.server.limit):
            raise self._refusal(site, 422, f"an upload may have at most {limit:,} bytes")
        earlier = self.assembling.pop(site, None)
        begun, content = earlier if start and earlier else (name, bytearray())
        if (begun, len(content)) != (name, start):
            raise HTTPException(409, "the parts before this one are gone: begin again")
        content += piece
        if len(content) >= total:
            return await self._answer(route, site, bytes(content))
        self.assembling[site] = name, content
        return Response(wire.encode(None), media_type=BINARY)

    @contextlib.asynccontextmanager
    async def lifespan(self, _: FastAPI) -> AsyncIterator[None]:
        """Closing merges SQLite's write-ahead log into the database file."""
        yield
        self.planner.shutdown(cancel_futures=True)
        self.database.close()
        self.server.close()

    async def _answer(self, route: Route, site: str, content: bytes) -> Response:
        def answer() -> bytes:
            before = self.server.server
            reply = getattr(self.server, route)(site, wire.decode(content))
            if self.server.server is not before:  # an upload was stored
                self.failure = None
            return wire.encode(reply)

        try:
            reply = await self._planned(answer)
        except (wire.Damaged, ValueError) as error:
            status = {wire.Damaged: 400, Misdirected: 409}.get(type(error), 422)
            raise self._refusal(site, status, str(error)) from error
        except OSError as error:
            log.error("an upload of site %r cannot be stored: %s", site, error)
            self.failure = f"uploads cannot be stored: {error.__cause__ or error}"
            raise HTTPException(507, self.failure) from error
        return Response(reply, media_type=BINARY)

    async def _planned(self, work: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self.planner.submit(work))

    def _site_of(self, request: Request) -> str:
        token = request.headers.get("authorization", "").removeprefix("Bearer ")
        try:
            return self.database.site_of(token)
        except PermissionError as error:
            raise self._refusal(_sender(request), 401, str(error)) from None

    async def _body(self, site: str, request: Request) -> bytes:
        """The request's body. One that is too large is refused before all of it is read."""
        limit, content = self.server.limit, bytearray()
        stated = int(request.headers.get("content-length", 0))
        try:
            async for chunk in request.stream():
                content += chunk
                if max(stated, len(content)) > limit:
                    raise self._refusal(site, 413, f"an upload may have at most {limit:,} bytes")
        except (ClientDisconnect, asyncio.CancelledError):  # the latter when it is told to stop
            raise HTTPException(400, "the upload was cut short") from None
        return bytes(content)

    def _refusal(self, sender: str, status: int, cause: str) -> HTTPException:
        self.refusals += 1
        log.warning("refused %r with %d: %s", sender, status, cause := ascii(cause)[1:-1])
        headers = {"WWW-Authenticate": "Bearer"} if status == 401 else None
        return HTTPException(status, cause, headers)


def _sender(request: Request) -> str:
    return request.client.host if request.client else "unknown"


def make_app(server: DurableServer, folder: Path) -> FastAPI:
    routes = Routes(server, folder)
    app = FastAPI(openapi_url=None, lifespan=routes.lifespan)
    app.get("/health")(routes.health)
    app.get("/metrics")(routes.metrics)
    app.get("/v3/team")(routes.team)
    app.post("/v3/{route}")(routes.whole)
    app.post("/v3/{route}/{name}/{start}/{total}")(routes.part)
    for of_a_site in ("/decide", "/rank", "/reward"):
        app.post(of_a_site, response_model=None)(routes.not_a_site)
    for old in ("/v1/{rest:path}", "/v2/{rest:path}"):
        app.api_route(old, methods=["GET", "POST"], response_model=None)(routes.older_site)
    return app


@contextlib.contextmanager
def listening(host: str, port: int, secure: bool) -> Iterator[socket.socket]:
    """A listening socket. The URL is printed once requests can queue on it."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.create_server((host, port), family=family, backlog=2048) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        shown = f"[{host}]" if ":" in host else host
        print(f"Serving on http{'s' * secure}://{shown}:{listener.getsockname()[1]}", flush=True)
        yield listener


def serve(file: Path, folder: Path, host: str, port: int, tls: tuple[Path, Path] | None) -> None:
    certificate, key = tls or (None, None)
    server = DurableServer(read_config(file), folder)
    settings = uvicorn.Config(
        make_app(server, folder),
        ssl_certfile=certificate,
        ssl_keyfile=key,
        log_level="warning",
        timeout_keep_alive=75,
        timeout_graceful_shutdown=GRACE_SECONDS,
    )
    settings.load()
    with listening(host, port, secure=bool(tls)) as listener:
        batch = server.team.promise.min_batch
        size = f", in batches of at least {batch:,} rows" if batch else ""
        print(f"Sites share {server.team.share}{size}", flush=True)
        log.info("%s holds %d samples", folder, server.server.samples)
        uvicorn.Server(settings).run([listener])
