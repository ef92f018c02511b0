"""Hands a job to `libraries.py`, which has imported what a job would take seconds to import.

Python loads this file at its start, since its folder is on the test's PYTHONPATH.
"""

import os
import sys

_HANDED = (
    *("-m draftgate.pipeline.runner ", "-m draftgate.pipeline.publish "),
    *("-m draftgate.cli verify ", "-m draftgate.cli export "),
)

if " ".join(sys.orig_argv[1:]).startswith(_HANDED) and (
    place := os.environ.get("DRAFTGATE_TEST_WARM")
):
    import json
    import socket

    with socket.socket(socket.AF_UNIX) as link:
        link.connect(place)
        # A rule gives its job the terminal as descriptor 3.
        socket.send_fds(link, [b"."], range(4 if link.fileno() > 3 else 3))
        job = sys.orig_argv[2:], dict(os.environ), os.getcwd()  # noqa: PTH109
        link.sendall(json.dumps(job).encode() + b"\n")
        os._exit(int(link.recv(8) or 1))
