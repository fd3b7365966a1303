"""Real processes on loopback, for tests that kill them."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time


@contextlib.contextmanager
def started(*arguments, **options):
    """`python -m arguments`, which is killed at the end with all its children."""
    command = [sys.executable, "-m", *map(str, arguments)]
    # A shell's background jobs ignore Ctrl-C, and would pass that on.
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, start_new_session=True, text=True, **options) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
