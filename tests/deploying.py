"""A real server on loopback, and a proxy that can misbehave."""

import contextlib
import functools
import http.server
import io
import json
import shutil
import subprocess
import threading

import httpx
from processes import free_port, started

import fedgym
from fedgym.cli import main
from fedgym.service.config import read_config
from fedgym.service.server import DurableServer

TEAM = 'agent = "AsyncNLinUCB"\nenv = "fedgym/LinearBandit-v0"\nseed = 0\nshare = "rows"\n'
connect = functools.partial(fedgym.connect, allow_rows=True)


class Deployment:
    def __init__(self, folder, stack):
        self.file, self.state, self.stack = folder / "team.toml", folder / "state", stack
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.file.write_text(TEAM)

    def start(self, *options):
        command = "fedgym", "serve", self.file, "--state", self.state, "--port", self.port, *options
        self.process = self.stack.enter_context(started(*command, stdout=subprocess.PIPE))
        assert f"127.0.0.1:{self.port}" in self.process.stdout.readline()
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def cli(self, *arguments):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            assert main([*arguments, "--state", str(self.state)]) == 0
        return printed.getvalue().removesuffix("\n")

    def connect(self, site, **options):
        self.token = self.cli("token", "add", site)
        return connect(self.url, token=self.token, **{"timeout": 60} | options)

    def samples(self):
        sites = json.loads(self.cli("status", "--json"))["sites"]
        return {name: site["samples"] for name, site in sites.items()}

    def restore(self, backup, confirm=()):
        self.kill()
        shutil.rmtree(self.state)
        shutil.copytree(backup, self.state)
        if confirm:
            self.cli("token", "confirm", *confirm)
        return self.start()

    def held(self):
        """The samples that a restarted server would plan on."""
        self.kill()
        with contextlib.closing(DurableServer(read_config(self.file), self.state)) as restarted:
            return restarted.server.samples


@contextlib.contextmanager
def proxy_to(url):
    """Its `meddle(request, body)` may answer in the server's place, and say so with True.

    `on_request(body)` and `on_reply(body)` give the body that is passed on.
    """

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            if not proxy.meddle(self, body):
                body = proxy.on_request(body)
                headers = {"Authorization": self.headers["Authorization"]}
                reply = client.request(self.command, url + self.path, content=body, headers=headers)
                proxy.crossed.append((body, reply.content))
                self.answer(reply.status_code, proxy.on_reply(reply.content))

        do_POST = do_GET

        def answer(self, status, content=b"", **headers):
            self.send_response(status)
            for name, value in (headers | {"Content_Length": len(content)}).items():
                self.send_header(name.replace("_", "-"), value)
            self.end_headers()
            self.wfile.write(content)
            return True

        def log_message(self, *_):
            pass

    with (
        httpx.Client(trust_env=False, timeout=60) as client,
        http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as proxy,
    ):
        proxy.url, proxy.crossed = f"http://127.0.0.1:{proxy.server_port}", []
        proxy.meddle = lambda request, body: False
        proxy.on_request = proxy.on_reply = lambda body: body
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
