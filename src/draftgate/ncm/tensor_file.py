"""Safetensors files with a versioned JSON header, written whole or not at all."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from draftgate.errors import InputError

_HEADER_KEY = "draftgate"  # One key, since safetensors writes several in no fixed order.


def write_tensors(
    path: Path, kind: str, version: int, header: Mapping[str, Any], tensors: Mapping[str, Tensor]
) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.partial")
    # Copies, since safetensors refuses tensors that share memory, as tied weights do.
    copies = {name: t.detach().to("cpu", copy=True).contiguous() for name, t in tensors.items()}
    text = json.dumps({"format": kind, "version": version, **header})
    partial.touch()
    mode = partial.stat().st_mode  # The umask's. Safetensors lets only the owner read.
    save_file(copies, partial, {_HEADER_KEY: text})
    partial.chmod(mode)
    with partial.open("r+b") as file:
        os.fsync(file.fileno())
    partial.replace(path)


def read_tensors(path: Path, kind: str, version: int) -> tuple[dict[str, Any], dict[str, Tensor]]:
    try:
        with safe_open(path, framework="pt") as file:
            header = json.loads((file.metadata() or {}).get(_HEADER_KEY, "{}"))
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (OSError, SafetensorError, ValueError) as error:
        raise InputError(f"{path} cannot be read as a safetensors file: {error}") from error
    if not isinstance(header, dict) or header.get("format") != kind:
        raise InputError(f"{path} is a safetensors file, but not a {kind} file.")
    if header.get("version") != version:
        raise InputError(
            f"{path} has {kind} version {header.get('version')}, and this draftgate reads version "
            f"{version}. Use the draftgate that wrote it, or train again."
        )
    return header, tensors
