"""Imports the large libraries once, and then forks for each job. It never imports draftgate."""

import atexit
import contextlib
import fcntl
import gc
import importlib
import json
import os
import runpy
import select
import signal
import socket
import sys
import tempfile
import traceback

LIBRARIES = (
    *("torch", "transformers.models.llama.modeling_llama", "transformers.generation.utils"),
    *("transformers.models.auto.modeling_auto", "transformers.models.auto.tokenization_auto"),
    *("pandas", "pyarrow.parquet", "pyarrow.dataset", "scipy.stats", "pydantic", "httpx2"),
    *("matplotlib.figure", "matplotlib.backends.backend_svg", "matplotlib.backends.backend_agg"),
    *("sqlalchemy.orm", "mlflow", "mlflow.store.tracking.sqlalchemy_store"),
)


def run(link):
    """As `python -m` would, with the caller's descriptors, environment and folder."""
    given = socket.recv_fds(link, 1, 4)[1]
    words, environment, folder = json.loads(link.makefile().readline())
    reply, *given = (fcntl.fcntl(one, fcntl.F_DUPFD_CLOEXEC, 10) for one in (link, *given))
    for number, descriptor in enumerate(given):
        os.dup2(descriptor, number)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    sys.argv, tempfile.tempdir = words, None
    sys.path[:0] = [folder, *environment["PYTHONPATH"].split(os.pathsep)]
    status = 0
    try:
        runpy.run_module(words[0], run_name="__main__", alter_sys=True)
    except SystemExit as ending:
        status = ending.code or 0
    except BaseException:
        traceback.print_exc()
        status = 1
    atexit._run_exitfuncs()
    sys.stdout.flush()
    os.write(reply, str(status).encode())


def serve(listener):
    """Until its owner closes its input."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while listener in select.select([listener, sys.stdin], [], [])[0]:
        with listener.accept()[0] as link:
            if not os.fork():
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                with contextlib.suppress(OSError):
                    run(link)
                os._exit(0)


if __name__ == "__main__":
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(sys.argv[1])
        listener.listen()
        print(flush=True)
        for name in LIBRARIES:
            importlib.import_module(name)
        gc.freeze()
        serve(listener)
