"""Compile the native kernel for this processor, once, and describe its structures to ctypes."""

import ctypes
import functools
import hashlib
import os
import platform
import shlex
import subprocess
import tempfile
from collections.abc import Sequence
from ctypes import c_double, c_int64, c_void_p
from pathlib import Path
from typing import Any

from draftgate.errors import UnsupportedError
from draftgate.host.folders import cache_home
from draftgate.host.threads import fit_torch_to_quota, openmp_functions

_SOURCE = Path(__file__).with_name("forward.c")
# By name, which is how a job's source digest finds them.
_HEADERS = [_SOURCE.with_name(name) for name in ("screen.h", "product.h", "tile.h", "team.h")]
# No -ffast-math: the order of every sum is part of the kernel's contract.
FLAGS = ("-O3", "-std=gnu11", "-ffp-contract=fast", "-fno-math-errno", "-pthread")
FLOAT32, BFLOAT16, INT8, DOTTED = range(4)  # A matrix's storage.


def fields(kind: type, names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names.split()]


class Matrix(ctypes.Structure):
    _fields_ = fields(c_void_p, "panels bias scales") + fields(
        c_int64, "count depth storage narrow"
    )


class Screen(ctypes.Structure):
    _fields_ = (
        fields(Matrix, "estimates") + fields(c_void_p, "slack") + fields(c_int64, "vocab_size")
    )


class Layer(ctypes.Structure):
    _fields_ = fields(Matrix, "qkv out gate_up down") + fields(
        c_void_p, "attention_norm mlp_norm q_norm k_norm"
    )


class Model(ctypes.Structure):
    _fields_ = (
        fields(ctypes.POINTER(Layer), "layers")
        + fields(Matrix, "embedding head")
        + fields(Screen, "screen")
        + fields(c_void_p, "final_norm")
        + fields(c_int64, "layer_count width heads kv_heads head_dim")
        + fields(c_double, "norm_eps")
        + fields(c_int64, "narrow")
    )


class Request(ctypes.Structure):
    _fields_ = fields(c_void_p, "cache") + fields(c_int64, "capacity length first_row rows")


class Pass(ctypes.Structure):
    _fields_ = (
        fields(ctypes.POINTER(Request), "requests")
        + fields(ctypes.POINTER(c_int64), "tokens parents depths")
        + fields(c_void_p, "rotary workspace logits hidden")
        + fields(ctypes.POINTER(c_int64), "taps")
        + fields(c_int64, "request_count rows first_logit_row longest threads screened tap_count")
    )


def integers(values: Sequence[int]) -> Any:
    return (c_int64 * len(values))(*values)


def chosen_compiler() -> str:
    return os.environ.get("CC") or "cc"


@functools.cache
def library(compiler: str, source: Path = _SOURCE) -> ctypes.CDLL:
    """The kernel as `compiler`, a command with any flags of its own, builds it.

    Another `source` includes its headers, and has functions of its own.
    """
    try:
        program, *own_flags = shlex.split(compiler)
    except ValueError as error:
        raise UnsupportedError(f"CC={compiler!r} is not a command") from error
    native = "-mcpu=native" if platform.machine() in {"arm64", "aarch64"} else "-march=native"
    command = [program, *FLAGS, "-shared", "-fPIC", native, *own_flags]
    # The predefined macros name the compiler's version and every feature of this processor.
    show_macros = ("-dM", "-E", "-x", "c", os.devnull)
    try:
        macros = _run([*command, *show_macros])
    except UnsupportedError:  # Older versions of clang cannot ask an Arm processor what it is.
        command.remove(native)
        macros = _run([*command, *show_macros])
    texts = [path.read_text() for path in (source, _SOURCE, *_HEADERS)]
    recipe = repr((command, sorted(macros.splitlines()), texts))
    name = f"{source.stem}-{hashlib.sha256(recipe.encode()).hexdigest()[:16]}.so"
    try:
        folder = cache_home() / "draftgate"
        if not (folder / name).exists():
            folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                _run(
                    [*command, f"-I{_SOURCE.parent}", str(source), "-o", f"{scratch}/{name}", "-lm"]
                )
                Path(scratch, name).replace(folder / name)
        loaded = ctypes.CDLL(str(folder / name))
    except OSError as error:
        raise UnsupportedError(f"the native kernel cannot be stored or loaded: {error}") from error
    loaded.panel_columns.restype = c_int64
    loaded.thread_pool.restype = c_void_p
    if source != _SOURCE:
        loaded.use_thread_pool(c_void_p(library(compiler).thread_pool()))
        return loaded
    loaded.fast_integers.restype = loaded.fast_dots.restype = loaded.workspace_floats.restype = (
        c_int64
    )
    loaded.forward.restype = loaded.compact.restype = loaded.top_k.restype = None
    loaded.embed_tokens.restype = None
    loaded.top_k.argtypes = [c_void_p, *[c_int64] * 4, c_void_p, c_void_p]
    if runtime := openmp_functions("GOMP_parallel", "omp_get_thread_num", "omp_get_num_threads"):
        loaded.borrow_threads(*runtime)
    fit_torch_to_quota()
    return loaded


def _run(command: list[str]) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    except OSError as error:
        raise UnsupportedError(f"no C compiler `{command[0]}` was found") from error
    if done.returncode:
        cause = next((line for line in done.stderr.splitlines() if "error" in line), done.stderr)
        raise UnsupportedError(f"`{command[0]}` cannot build the native kernel: {cause.strip()}")
    return done.stdout
