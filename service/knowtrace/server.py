"""The processes: an HTTP server with its trainer beside it, or a trainer alone."""

import ctypes
import fcntl
import gc
import logging
import multiprocessing
import os
import platform
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from multiprocessing.process import BaseProcess
from typing import TYPE_CHECKING

from knowtrace.errors import SetupError
from knowtrace.local import ADDRESS_FILE, ADMIN_KEY_FILE
from knowtrace.logs import configure_logging, log
from knowtrace.metrics_folder import new_metrics_folder
from knowtrace.settings import Settings, load_settings
from knowtrace.store import Database
from knowtrace.store.migrate import migrate

if TYPE_CHECKING:
    from fastapi import FastAPI

_GRACE_S = 10
_RESTART_S = 1
_M_ARENA_MAX = -8
_LEAST_KEY_LENGTH = 16


def prepare() -> Settings:
    """What every process does first: read the settings, start the log, and migrate the database."""
    settings = load_settings()
    configure_logging(settings.log_level)
    with closing(Database(settings.database())) as database:
        migrate(database)
        log("database ready", database=database.shown)
    return settings


def prepare_to_serve() -> Settings:
    settings = prepare()
    os.environ["PROMETHEUS_MULTIPROC_DIR"] = str(new_metrics_folder(settings.folder().absolute() / "metrics"))
    return settings


def application() -> FastAPI:
    """What each of uvicorn's worker processes calls."""
    from knowtrace.app import create_app

    _share_one_heap()
    settings = load_settings()
    configure_logging(settings.log_level)
    app = create_app(settings)
    if parent := multiprocessing.parent_process():
        # A worker that outlived its parent would hold the port, and look healthy without a trainer.
        threading.Thread(target=_end_with, args=[parent], daemon=True).start()
    _collect_garbage_seldom()
    return app


def _end_with(parent: BaseProcess) -> None:
    parent.join()
    os.kill(os.getpid(), signal.SIGTERM)


def _share_one_heap() -> None:
    """glibc gives each thread a heap of its own. Students' states are made on many threads, so each heap would in time
    grow to the size of the whole cache."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def _collect_garbage_seldom() -> None:
    """A batch makes objects by the ten thousand. The collector should not walk the whole program for each few."""
    gc.freeze()
    gc.set_threshold(50_000)


def serve(settings: Settings, host: str, port: int, workers: int, *, with_trainer: bool) -> None:
    import uvicorn
    from uvicorn.supervisors import Multiprocess

    if len(settings.startup_key()) < _LEAST_KEY_LENGTH:
        log(f"the admin key is easy to guess: give it {_LEAST_KEY_LENGTH} characters or more", logging.WARNING)
    config = uvicorn.Config(
        f"{__name__}:application",
        factory=True,
        workers=workers,
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        ws="none",
        timeout_keep_alive=75,  # longer than the usual load balancer's, which would otherwise reuse a closed connection
        timeout_graceful_shutdown=_GRACE_S,
        timeout_worker_healthcheck=60,  # a worker that compiles kernels is slow to answer
    )
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # uvicorn raises it again once it has shut down
    trainer = _trainer_beside() if with_trainer else nullcontext()
    with _listening(settings, host, port) as listener, trainer, suppress(KeyboardInterrupt):
        if workers == 1:
            uvicorn.Server(config).run([listener])
        else:
            Multiprocess(config, [listener]).run()


@contextmanager
def _listening(settings: Settings, host: str, port: int) -> Iterator[socket.socket]:
    """Take the port, and leave its address where the command line looks for it."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise SetupError(f"Cannot listen on {host} port {port}: {error.strerror}. Try another --port.") from None
    reachable = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    url = f"http://{f'[{reachable}]' if ':' in reachable else reachable}:{listener.getsockname()[1]}"
    source = "KNOWTRACE_ADMIN_KEY" if settings.admin_key else str(settings.folder() / ADMIN_KEY_FILE)
    with listener, (settings.folder() / ADDRESS_FILE).open("a") as address:
        with suppress(BlockingIOError):  # of several servers in one folder, the first that still runs keeps the file
            fcntl.flock(address, fcntl.LOCK_EX | fcntl.LOCK_NB)
            address.truncate(0)
            print(url, file=address, flush=True)
        log("listening", url=url, console=f"{url}/", docs=f"{url}/docs", admin_key_in=source)
        yield listener


@contextmanager
def _trainer_beside() -> Iterator[None]:
    """Keep a trainer running. It watches a pipe from this process, so it ends however this process ends."""
    reading, writing = os.pipe()
    stopping = threading.Event()

    def supervise() -> None:
        while not stopping.is_set():
            code = subprocess.call(
                [sys.executable, "-P", "-m", "knowtrace", "worker", "--until-input-ends"], stdin=reading
            )
            if not stopping.wait(_RESTART_S):
                log("trainer died; restarting it", logging.ERROR, exit_code=code)

    supervisor = threading.Thread(target=supervise, daemon=True)
    supervisor.start()
    try:
        yield
    finally:
        stopping.set()
        os.close(writing)
        supervisor.join(_GRACE_S)


def work(*, until_input_ends: bool) -> None:
    """Run a trainer in this process, at low priority so that serving comes first."""
    os.nice(10)
    os.environ.pop("PROMETHEUS_MULTIPROC_DIR", None)  # a trainer's figures are read from the database
    settings = prepare()
    # The libraries read these as they load. joblib spreads the fits over the cores, and more threads than free cores
    # make a fit many times slower.
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"):
        os.environ[variable] = "1"
    from knowtrace.trainer import Trainer

    with closing(Database(settings.database())) as database:
        trainer = Trainer(database, settings)

        def stop(wait_for_input: bool) -> None:
            if wait_for_input:
                os.read(sys.stdin.fileno(), 1)
            trainer.stopping.set()
            threading.Event().wait(_GRACE_S)
            os._exit(1)  # stuck in a long step; the job's lease runs out

        def stop_from_thread(wait_for_input: bool) -> None:
            threading.Thread(target=stop, args=[wait_for_input], daemon=True).start()

        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: stop_from_thread(wait_for_input=False))
        if until_input_ends:
            stop_from_thread(wait_for_input=True)
        _collect_garbage_seldom()
        log("trainer started", auto_train=settings.auto_train)
        trainer.run()
