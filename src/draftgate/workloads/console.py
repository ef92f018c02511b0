"""Tell what a server prints from a file of prompts."""

import re
from pathlib import Path

from draftgate.errors import InputError

_LINES, _LETTERS = 200, 1 << 16
_AT = r"\[\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d[^]]*\]"
# How each server's lines start, and how to get its requests.
_SERVERS = {
    "vLLM": (
        r"(\(.*pid=\d+\) )?(INFO|DEBUG|WARNING|ERROR) \d\d-\d\d \d\d:\d\d:\d\d ",
        "Start it with --enable-log-requests and VLLM_LOGGING_LEVEL=DEBUG, and keep the bodies "
        "with: sed -n 's/.* JSON body: //p' server.log > requests.jsonl",
    ),
    "SGLang": (
        _AT + r" (Receive|Finish|Prefill|Decode|server_args|Load weight|INFO:|\{\"timestamp)",
        "Start it with --log-requests --log-requests-level 3 --log-requests-format json "
        "--log-requests-target FOLDER, and give that folder.",
    ),
    "Ollama": (
        r"\[GIN\] \d{4}/|time=\d{4}-\S+ level=",
        "Start it with OLLAMA_DEBUG_LOG_REQUESTS=1, and give the folder that it then names.",
    ),
    "llama-server": (
        r"([\d.]+ [A-Z] )?(srv|slot|que) +\w+: |(llama|ggml|common)_\w+: |print_info: ",
        "It has no flag that logs whole requests, so log them in a gateway or a proxy.",
    ),
    "a program": (
        r"\[?(\d{4}[-/]\d\d[-/]\d\d[ T][\d:.,+Z-]+\]?[ |:-]+)\[?(INFO|DEBUG|WARN|WARNING|ERROR)\b"
        r"|INFO: +\S|\S+ - \S+ \[.+\] \"(GET|POST) |\{\"log\": ?\".*\"stream\": ?\"std",
        "Log each request's body as a line of JSON, or export it from your gateway.",
    ),
}


def refuse_console_log(path: Path, start: str) -> None:
    """A start-up prints many lines of no pattern, so a fifth of them are enough."""
    lines = [line[:300] for line in start[:_LETTERS].split("\n") if line.strip()][:_LINES]
    lines = [re.sub(r"\x1b\[[\d;]*m", "", line) for line in lines]
    found = {
        name: sum(bool(re.match(pattern, line)) for line in lines)
        for name, (pattern, _) in _SERVERS.items()
    }
    if sum(found.values()) >= max(min(3, len(lines)), len(lines) / 5):
        name = next(name for name, count in found.items() if count)
        raise InputError(
            f"{path} is the console log of {name}, and no log of requests. {_SERVERS[name][1]}"
        )
