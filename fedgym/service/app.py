"""The HTTP routes."""

import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import uvicorn
from fastapi import FastAPI, HTTPException, Request, Response
from starlette.requests import ClientDisconnect

from fedgym.service.config import read_config
from fedgym.service.database import Database
from fedgym.service.server import DurableServer

BINARY = "application/octet-stream"


def make_app(server: DurableServer, folder: Path) -> FastAPI:
    app = FastAPI(openapi_url=None)
    # Exchanges queue for one thread, which leaves the event loop free for the other routes.
    planner, tokens = ThreadPoolExecutor(1), Database(folder)

    def site_of(request: Request) -> str:
        site = tokens.site_of(request.headers.get("authorization", "").removeprefix("Bearer "))
        if site is None:
            raise HTTPException(
                401, "the token is wrong or revoked", {"WWW-Authenticate": "Bearer"}
            )
        return site

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/v1/team")
    async def team(request: Request) -> Response:
        return Response(server.welcome(site_of(request)), media_type=BINARY)

    @app.get("/v1/policy")
    async def policy(request: Request) -> Response:
        site_of(request)
        return Response(server.download, media_type=BINARY)

    @app.post("/v1/exchange")
    async def exchange(request: Request) -> Response:
        site, content = site_of(request), await _body(request, server.limit)
        try:
            download = await asyncio.wrap_future(planner.submit(server.exchange, site, content))
        except ValueError as error:
            raise HTTPException(422, ascii(str(error))[1:-1]) from error
        return Response(download, media_type=BINARY)

    return app


def serve(file: Path, folder: Path, host: str, port: int, tls: tuple[Path, Path] | None) -> None:
    certificate, key = tls or (None, None)
    settings = uvicorn.Config(
        make_app(DurableServer(read_config(file), folder), folder),
        ssl_certfile=certificate,
        ssl_keyfile=key,
        log_level="warning",
        timeout_keep_alive=75,
    )
    settings.load()
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.create_server((host, port), family=family, backlog=2048) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        shown = f"[{host}]" if ":" in host else host
        print(f"Serving on http{'s' * bool(tls)}://{shown}:{listener.getsockname()[1]}", flush=True)
        uvicorn.Server(settings).run([listener])


async def _body(request: Request, limit: int) -> bytes:
    """Refused as soon as it is known to be too large, not after it has been read."""
    too_large = HTTPException(413, f"an upload may have at most {limit:,} bytes")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    content = bytearray()
    try:
        async for chunk in request.stream():
            content += chunk
            if len(content) > limit:
                raise too_large
    except ClientDisconnect:
        raise HTTPException(400, "the upload was cut short") from None
    return bytes(content)
