"""What to give each server for an exported EAGLE-3 head."""

from pathlib import Path

from draftgate.backends.servers.checkpoints import Kind
from draftgate.backends.servers.llama_cpp import LlamaCpp
from draftgate.backends.servers.server import Server
from draftgate.backends.servers.sglang import Sglang
from draftgate.backends.servers.vllm import Vllm

_CHAIN = 3


def head_commands(head: Path) -> dict[str, str]:
    """By the servers' names."""
    return {
        one.NAME: one.draft_flags(Kind.EAGLE3, path_for(one, head), _CHAIN)
        for one in (Vllm, Sglang, LlamaCpp)
    }


def path_for(dialect: type[Server], head: Path) -> str:
    """The exported folder itself, or the GGUF file in it."""
    return str(head / dialect.HEAD_FILE if dialect.HEAD_FILE == LlamaCpp.HEAD_FILE else head)
