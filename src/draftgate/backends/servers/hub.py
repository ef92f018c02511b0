"""The commit that a server will load, of a model that it fetches from a hub."""

import contextlib
import functools
import re
from collections.abc import Mapping
from pathlib import Path

from draftgate.backends.servers.command import Command

_HUB_ID = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(:[\w.-]+)?")  # llama.cpp adds a quantisation.
_CACHES = {  # The first of these variables that is set says where the cache is.
    "LLAMA_CACHE": "",
    "HF_HUB_CACHE": "",
    "HF_HOME": "hub",
    "XDG_CACHE_HOME": "huggingface/hub",
    "HOME": ".cache/huggingface/hub",
}
_NOT_THIS_HUB = ("HF_HUB_OFFLINE", "LLAMA_OFFLINE", "VLLM_USE_MODELSCOPE", "SGLANG_USE_MODELSCOPE")
_ASKING_S = 5.0


def hub_commit(command: Command, name: str, revision: str | None, *, may_ask: bool) -> str | None:
    """By the hub, or else by the server's cache. Empty if neither says, and None for a path."""
    path = command.on_host(name)
    if not (found := _HUB_ID.fullmatch(name)) or name.endswith(".gguf") or (path and path.exists()):
        return None
    if re.fullmatch(r"[0-9a-f]{40}", revision := revision or "main"):
        return revision
    environment = _environment(command)
    cached = _cached(command, found[1], revision, environment)
    if container := command.container:  # The name may be a path in its image, and so private.
        may_ask &= bool(cached) and not container.values("--env-file")
    else:
        may_ask &= not _runs_a_script(command)
    switches = (environment.get(one, "").lower() for one in _NOT_THIS_HUB)
    if not may_ask or "--offline" in command.words or {*switches} & {"1", "true", "yes", "on"}:
        return cached
    endpoint = environment.get("MODEL_ENDPOINT") or environment.get("HF_ENDPOINT")
    return _answer(found[1], revision, endpoint, environment.get("HF_TOKEN")) or cached


def _runs_a_script(command: Command) -> bool:
    """That may give the server another folder or hub than we know of."""
    with contextlib.suppress(OSError), command.program.open("rb") as program:
        if re.match(rb"#!.*sh\b", program.readline(256)):
            return True
    return any(word.endswith((".sh", ".py")) for word in command.words)


def _environment(command: Command) -> Mapping[str, str]:
    """A variable may also be set in mid-command, as after `nice env`."""
    own = command.environment()
    if not (container := command.container):
        return own | dict(word.split("=", 1) for word in command.words if "=" in word)
    given = (one.partition("=") for one in container.values("-e", "--env"))
    return {"HOME": "/root"} | {name: value or own.get(name, "") for name, _, value in given}


@functools.cache
def _answer(model: str, revision: str, endpoint: str | None, token: str | None) -> str | None:
    """A token that is stored on this machine goes to no hub but the usual one."""
    from huggingface_hub import HfApi

    hub = HfApi(endpoint and endpoint.rstrip("/"), token or (False if endpoint else None))
    with contextlib.suppress(Exception):  # The client raises its own errors and its HTTP library's.
        return hub.model_info(model, revision=revision, timeout=_ASKING_S).sha
    return None


def _cached(command: Command, model: str, revision: str, environment: Mapping[str, str]) -> str:
    within = Path(f"models--{model.replace('/', '--')}", "refs", revision)
    caches = (Path(environment[name], _CACHES[name]) for name in _CACHES if environment.get(name))
    file = next((command.on_host(str(cache / within)) for cache in caches), None)
    with contextlib.suppress(OSError):  # A container's files may be another user's.
        return file.read_text().strip() if file else ""
    return ""
