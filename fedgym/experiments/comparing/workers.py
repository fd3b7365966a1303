"""Where runs happen: in local processes, or on a Dask cluster."""

import itertools
import warnings
from collections.abc import Generator
from concurrent import futures

import joblib
from joblib.externals import loky

from fedgym.core import checks
from fedgym.experiments.comparing.experiment import Experiment, Key, Outcome, play

Outcomes = Generator[tuple[Key, Outcome | str], None, None]  # a failed run's is its error

IDLE_SECONDS = 20  # after which a worker whose parent was killed gives up
QUEUED_ON_CLUSTER = 4096


def on_processes(experiment: Experiment, keys: list[Key], workers: int | None) -> Outcomes:
    """Each worker is a pool of its own, so that one that crashes takes no other run with it."""
    # loky takes the loading of torch for a leak. It restarts the worker, and loses nothing.
    warnings.filterwarnings("ignore", "A worker stopped while some jobs", module="joblib")
    waiting = iter(keys)
    running: dict[futures.Future, tuple[Key, loky.ProcessPoolExecutor]] = {}
    pools: list[loky.ProcessPoolExecutor] = []

    def start(pool: loky.ProcessPoolExecutor | None = None) -> None:
        if key := next(waiting, None):
            if pool is None:
                pools.append(pool := loky.ProcessPoolExecutor(1, timeout=IDLE_SECONDS))
            running[pool.submit(play, experiment.job(key))] = key, pool

    try:
        for _ in range(min(workers or joblib.cpu_count(), len(keys))):
            start()
        while running:
            for done in futures.wait(running, return_when=futures.FIRST_COMPLETED).done:
                key, pool = running.pop(done)
                error = done.exception()
                if isinstance(error, KeyboardInterrupt):
                    raise error
                yield key, done.result() if error is None else f"its process died: {error}"
                start(pool if error is None else None)
    finally:
        for pool in pools:
            pool.shutdown(kill_workers=bool(running))


def on_cluster(experiment: Experiment, keys: list[Key], address: str) -> Outcomes:
    """Dask gives the runs of a worker that dies to the others."""
    distributed = checks.require("distributed", "dask")
    with distributed.Client(address, timeout=10, set_as_default=False) as client:
        waiting, running = iter(keys), {}
        finished = distributed.as_completed(loop=client.loop)

        def start(n: int) -> None:
            for key in itertools.islice(waiting, n):
                future = client.submit(play, experiment.job(key), pure=False)
                running[future] = key
                finished.add(future)

        start(QUEUED_ON_CLUSTER)
        for done in finished:
            try:
                outcome = done.result()
            except (Exception, futures.CancelledError) as error:
                outcome = f"the cluster lost it: {error!r}"
            yield running.pop(done), outcome
            start(1)
