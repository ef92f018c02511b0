"""The commit that a server will load, of a model that it fetches from a hub."""

import contextlib
import functools
import re
from collections.abc import Iterable, Mapping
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
_ASKING_S = 5.0


def hub_commits(command: Command, names: Iterable[str]) -> dict[str, str]:
    """As the server does, this asks the hub, and goes by the cache if it may not or cannot."""
    commits, environment = {}, _environment(command)
    revision = command.value("--revision") or "main"
    for name in names:
        if not (found := _HUB_ID.fullmatch(name)) or _is_path(command, name):
            continue
        asked = None if _is_offline(command, environment) else _ask(found[1], revision, environment)
        if commit := asked or _cached(command, found[1], revision, environment):
            commits[name] = commit
    return commits


def _environment(command: Command) -> Mapping[str, str]:
    own = command.environment()
    if not (container := command.container):
        return own
    given = (one.partition("=") for one in container.values("-e", "--env"))
    return {"HOME": "/root"} | {name: value or own.get(name, "") for name, _, value in given}


def _is_path(command: Command, name: str) -> bool:
    path = command.on_host(name)
    return name.lower().endswith(".gguf") or bool(path and path.exists())


def _is_offline(command: Command, environment: Mapping[str, str]) -> bool:
    """Or it may use another hub, which we then do not know."""
    switches = ("HF_HUB_OFFLINE", "LLAMA_OFFLINE", "VLLM_USE_MODELSCOPE", "SGLANG_USE_MODELSCOPE")
    is_set = (environment.get(name, "").lower() in ("1", "true", "yes", "on") for name in switches)
    return "--offline" in command.words or any(is_set)


def _ask(model: str, revision: str, environment: Mapping[str, str]) -> str | None:
    endpoint = environment.get("MODEL_ENDPOINT") or environment.get("HF_ENDPOINT")
    return _answer(model, revision, endpoint, environment.get("HF_TOKEN"))


@functools.cache
def _answer(model: str, revision: str, endpoint: str | None, token: str | None) -> str | None:
    from huggingface_hub import HfApi

    with contextlib.suppress(Exception):  # The client raises its own errors and its HTTP library's.
        hub = HfApi(endpoint and endpoint.rstrip("/"), token or None)
        return hub.model_info(model, revision=revision, timeout=_ASKING_S).sha
    return None


def _cached(command: Command, model: str, revision: str, environment: Mapping[str, str]) -> str:
    if re.fullmatch(r"[0-9a-f]{40}", revision):
        return revision
    within = Path(f"models--{model.replace('/', '--')}", "refs", revision)
    caches = (Path(environment[name], _CACHES[name]) for name in _CACHES if environment.get(name))
    file = next((command.on_host(str(cache / within)) for cache in caches), None)
    return file.read_text().strip() if file and file.is_file() else ""
