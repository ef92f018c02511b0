"""A stand-in for the `docker` client. Its containers are threads of the test, as an engine's are
no processes of the client."""

import json
import os
import sys
import time
import urllib.request


def ask(words):
    request = urllib.request.Request(os.environ["ENGINE_URL"], json.dumps(words).encode())
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
        return reply.read().decode()


if __name__ == "__main__":
    said = ask(sys.argv[1:])
    if said.startswith("Error"):
        sys.exit(said)
    print(said, flush=True)
    if sys.argv[1] == "run":
        time.sleep(300)
