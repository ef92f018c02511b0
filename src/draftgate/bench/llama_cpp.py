"""llama.cpp's decoding speed on the same weights, and whether its build makes it a fair peer."""

import json
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from draftgate.bench.gguf_file import write_gguf
from draftgate.errors import UnsupportedError

# The instructions that set a matrix product's speed: llama.cpp's name for each, and torch's.
_INSTRUCTIONS = {
    "AVX": "avx",
    "AVX2": "avx2",
    "FMA": "fma3",
    "F16C": "f16c",
    "AVX512": "avx512_f",
    "NEON": "neon",
    "FP16_VA": "fp16_arith",
}


@dataclass(frozen=True, slots=True)
class Build:
    name: str
    instructions: list[str] | None  # None if the build does not say.
    lacks: list[str]  # Of this processor's.

    @property
    def is_fair(self) -> bool:
        return self.instructions is not None and not self.lacks


def step_ms(model: Any, context: int, tokens: int, threads: int) -> tuple[float, Build]:
    """Its mean step after `context` tokens. Raises UnsupportedError with why it cannot be had."""
    if (program := shutil.which("llama-bench")) is None:
        raise UnsupportedError("llama-bench is not on PATH")
    if model.config.model_type != "llama" or model.device.type != "cpu":
        raise UnsupportedError("only the llama architecture on a CPU is converted")
    with tempfile.TemporaryDirectory() as folder:
        instructions = _instructions(Path(program).resolve(), Path(folder, "absent.gguf"))
        write_gguf(model, path := Path(folder, "model.gguf"))
        options = {"m": path, "t": threads, "d": context, "n": tokens, "p": 0, "r": 3, "ngl": 0}
        flags = [word for key, value in options.items() for word in (f"-{key}", str(value))]
        done = subprocess.run([program, *flags, "-o", "json"], capture_output=True, text=True)
    try:
        found = json.loads(done.stdout)[0]
        mean_ms, name = (
            1e3 / float(found["avg_ts"]),
            "b{build_number} {build_commit}".format(**found),
        )
    except (ValueError, LookupError) as error:
        cause = (done.stderr.strip().splitlines() or ["no output"])[-1]
        raise UnsupportedError(f"llama-bench failed: {cause}") from error
    has = torch.cpu.get_capabilities()
    wanted = [theirs for theirs, ours in _INSTRUCTIONS.items() if has.get(ours)]
    lacks = [] if instructions is None else [one for one in wanted if one not in instructions]
    return mean_ms, Build(name, instructions, lacks)


def _instructions(bench: Path, absent: Path) -> list[str] | None:
    """`llama-bench` does not list them. The server beside it does, before it misses its model."""
    server = str(bench.with_name("llama-server"))
    command = [server, "-m", str(absent), "--host", "127.0.0.1", "--port", "0"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=30)
    except (OSError, subprocess.TimeoutExpired):
        return None
    line = re.search(r"system_info:.*CPU :(.*)", done.stdout + done.stderr)
    return re.findall(r"(\w+) = 1", line[1]) if line else None
