"""What to give each server for an exported EAGLE-3 head."""

from pathlib import Path

from draftgate.backends.servers.checkpoints import Kind
from draftgate.backends.servers.llama_cpp import LlamaCpp
from draftgate.backends.servers.sglang import Sglang
from draftgate.backends.servers.vllm import Vllm

_CHAIN = 3


def head_commands(head: Path) -> dict[str, str]:
    """By the servers' names."""
    paths = {Vllm: head, Sglang: head, LlamaCpp: head / LlamaCpp.HEAD_FILE}
    return {one.NAME: one.draft_flags(Kind.EAGLE3, str(paths[one]), _CHAIN) for one in paths}
