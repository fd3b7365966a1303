"""`fedgym site`: a site's decisions as JSON, for a program in any language."""

import contextlib
import functools
import json
import logging
import os
import re
import secrets
import warnings
from collections.abc import AsyncIterator, Iterator
from typing import Annotated, Any

import uvicorn
from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictFloat, StrictInt, create_model
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from uvicorn.supervisors import Multiprocess

from fedgym import __version__
from fedgym.core.types import Keywords
from fedgym.service import wire
from fedgym.service.app import listening
from fedgym.service.client import connect
from fedgym.service.decisions import Decision, Name, Ranking, Settled, TooLate, UnknownDecision
from fedgym.service.site import RemoteAgent

TOKEN, KEY = "FEDGYM_TOKEN", "FEDGYM_SITE_KEY"
OPTIONS = "FEDGYM_SITE_OPTIONS"  # hands the arguments of `connect` to the workers
MAX_BODY = 32 * 2**20
Credentials = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Decide(Strict):
    context: dict[str, Any] | list[float] = Field(
        description="A value for each column of the schema"
    )


class Rank(Strict):
    context: dict[str, Any]
    items: list[dict[str, Any]] = Field(description="The candidates, each with an id")
    k: StrictInt = Field(1, ge=1, description="How many to show")


class Reward(Strict):
    id: str = Field(description="That of a decision or a ranking")
    value: StrictFloat | StrictBool
    item: Name | None = Field(None, description="Which item of a ranking it is for")


def _documented(answer: type) -> type[BaseModel]:
    """A named tuple as the JSON object that /openapi.json shows."""
    fields: Keywords = {name: (kind, ...) for name, kind in answer.__annotations__.items()}
    return create_model(answer.__name__, **fields)


def make_app(site: RemoteAgent, key: str | None) -> FastAPI:
    """The routes never wait for the network, and so run on the event loop itself."""

    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        with warnings.catch_warnings(action="ignore"), contextlib.suppress(OSError), site:
            pass  # what is not delivered stays in the folder

    async def has_key(given: Credentials) -> None:
        if not (key and given and secrets.compare_digest(given.credentials.encode(), key.encode())):
            raise HTTPException(401, "the key is wrong", {"WWW-Authenticate": "Bearer"})

    async def is_local(request: Request) -> None:
        """Refuse other host names, by which a web page could reach it (DNS rebinding)."""
        if not _is_local(request.headers.get("host", "")):
            raise HTTPException(403, f"with no {KEY}, the host must be localhost or 127.0.0.1")

    app = FastAPI(title="fedgym site", version=__version__, lifespan=lifespan)
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=MAX_BODY)
    guarded = [Depends(has_key if key else is_local)]

    @app.post("/decide", dependencies=guarded, response_model=_documented(Decision))
    async def decide(body: Decide) -> JSONResponse:
        """Choose one action."""
        with _refusing("context"):
            return JSONResponse(site.decide(body.context)._asdict())

    @app.post("/rank", dependencies=guarded, response_model=_documented(Ranking))
    async def rank(body: Rank) -> JSONResponse:
        """Choose the k items to show."""
        with _refusing("context", "items", "k"):
            return JSONResponse(site.rank(body.context, body.items, body.k)._asdict())

    @app.post("/reward", dependencies=guarded)
    async def reward(body: Reward) -> dict[str, str]:
        """Report what was paid. An unknown id gets 404, a second reward 409, a late one 410."""
        with _refusing("value", "item"):
            site.reward(body.id, body.value, body.item)
        return {"status": "ok"}

    @app.get("/health")
    async def health() -> dict[str, Any]:
        """It is 200 while the site can decide, also if its server is away."""
        names = "version", "pending", "unsent", "late", "unknown"
        counts = {name: getattr(site, name) for name in names}
        return {"status": "ok", "server": "away" if site.uploader.trouble else "ok", **counts}

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> JSONResponse:
        """FastAPI's answer, less the echoed input, which may be large or not JSON."""
        found = [{name: each[name] for name in ("loc", "msg", "type")} for each in error.errors()]
        if "json" not in request.headers.get("content-type", ""):
            found[0]["msg"] = "send JSON, with the header Content-Type: application/json"
        return JSONResponse({"detail": found[:20]}, 422)

    return app


@functools.lru_cache(16)
def _is_local(host: str) -> bool:
    return wire.is_loopback(re.sub(r":\d+$", "", host).strip("[]"))


@contextlib.contextmanager
def _refusing(*fields: str) -> Iterator[None]:
    """Errors as HTTP statuses. A 422 names the field that its text begins with, or the first."""
    try:
        yield
    except UnknownDecision as error:
        raise HTTPException(404, ascii(str(error))[1:-1]) from None
    except Settled as error:
        raise HTTPException(410 if isinstance(error, TooLate) else 409, str(error)) from None
    except ValueError as error:
        text = str(error).encode(errors="replace").decode()
        named = (each for each in fields if text.startswith((f"{each} ", f"{each}[")))
        detail = {"loc": ["body", next(named, fields[0])], "msg": text, "type": "value_error"}
        raise HTTPException(422, [detail]) from None
    except OSError as error:
        raise HTTPException(503, str(error)) from None


def worker() -> FastAPI:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    return make_app(_connected(json.loads(os.environ[OPTIONS])), os.environ.get(KEY))


def serve(options: Keywords, host: str, port: int, workers: int, tls: Keywords) -> None:
    os.environ[OPTIONS] = json.dumps(options, default=str)
    _connected(options).release()  # so that a mistake is said once, and plainly
    settings = uvicorn.Config(
        f"{__name__}:worker", factory=True, workers=workers, log_level="warning",
        timeout_worker_healthcheck=60, **tls,
    )  # fmt: skip
    with listening(host, port, secure=any(tls.values())) as listener:
        if workers == 1:
            uvicorn.Server(settings).run([listener])
        else:
            Multiprocess(settings, sockets=[listener]).run()


def _connected(options: Keywords) -> RemoteAgent:
    if not (token := os.environ.get(TOKEN)):
        raise ValueError(f"set {TOKEN} to the token that `fedgym token add` printed")
    return connect(token=token, background=True, **options)
