"""llama-server as a peer: whether its build is a fair one, its files, and its knobs."""

import contextlib
import gc
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

import gguf
import torch

from draftgate.backends.protocol import Backend, Query
from draftgate.backends.servers.running import close_server, open_server
from draftgate.backends.servers.server import RequestOptions, Server
from draftgate.bench.gguf_file import refuse_unknown, write_gguf
from draftgate.bench.records import Settings
from draftgate.bench.tuning import Choice, Knobs
from draftgate.decoding.trace import Result
from draftgate.errors import UnsupportedError
from draftgate.evidence.hashing import replacing
from draftgate.host.child import LOOPBACK
from draftgate.host.progress import say
from draftgate.settings.server import ClientSettings, ConnectionSettings, Endpoint
from draftgate.targets.checkpoint import load_config, load_model, load_tokenizer

# The instructions that set a matrix product's speed: llama.cpp's name for each, and torch's.
_INSTRUCTIONS = {
    "AVX": "avx",
    "AVX2": "avx2",
    "FMA": "fma3",
    "F16C": "f16c",
    "AVX512": "avx512_f",
    "AVX512_VNNI": "avx512_vnni",
    "AVX512_BF16": "avx512_bf16",
    "NEON": "neon",
    "FP16_VA": "fp16_arith",
}
_FORMATS = {16: ("F16", "BF16"), 8: ("Q8_0",)}
NGRAMS = ("ngram-simple", "ngram-map-k", "ngram-map-k4v", "ngram-mod", "ngram-cache")
SIZES = ("3 3", "2 3", "2 7", "3 7", "4 15")  # The tokens to match, and the most to draft.
DRAFT_FILE = "draft-Q8_0.gguf"
_SPARE_CONTEXT = 64  # For the drafts past a request's last token.
_TIMEOUT_S = 1800


@dataclass
class LlamaServer:
    TITLE: ClassVar[str] = "llama.cpp"
    DIALECT: ClassVar[str] = "llama.cpp"
    KNOBS: ClassVar[Knobs] = {
        "attention": (
            "-fa on",
            "-fa off",
            "-fa on -ctk f32 -ctv f32",
            "-fa off -ctk bf16 -ctv bf16",
        ),
        "ubatch": ("-ub 512", "-ub 128"),
        "memory": ("", "--no-repack", "--load-mode none"),
    }
    FREE: ClassVar[Knobs] = {"n-grams": NGRAMS, "sizes": SIZES}
    # A draft is its greatest length, and the least probability of a token in it.
    ASSISTED: ClassVar[Knobs] = {
        "draft": ("3 0", "5 0.4", "7 0.6", "15 0.8"),
        "n-grams": ("", "ngram-simple", "ngram-mod"),
        "sizes": ("4 7", "3 4"),
    }

    program: str
    name: str
    bits: int
    build: str
    knobs: Knobs
    speculation: Knobs
    folder: Path  # Its files are there, and it starts there.
    context: int

    def command(self, choice: Choice) -> str:
        threads = torch.get_num_threads()
        fixed = f"-t {threads} -tb {threads} -c {self.context} -np 1 -ngl 0 --cache-ram 0"
        flags = [*(choice[knob] for knob in self.knobs), fixed, *self.drafting(choice)]
        return " ".join(["llama-server", *filter(None, flags)])

    @staticmethod
    def drafting(choice: Choice) -> list[str]:
        types, flags = [], []
        if method := choice.get("n-grams"):
            types.append(method)
            match, most = choice["sizes"].split()
            if method == "ngram-mod":
                flags.append(f"--spec-{method}-n-match {match} --spec-{method}-n-min 1")
                flags.append(f"--spec-{method}-n-max {most}")
            elif method != "ngram-cache":
                flags.append(f"--spec-{method}-size-n {match} --spec-{method}-size-m {most}")
        if draft := choice.get("draft"):
            types.append("draft-simple")
            most, least = draft.split()
            flags.append(f"-md {DRAFT_FILE} --spec-draft-n-max {most} --spec-draft-p-min {least}")
        return [f"--spec-type {','.join(types)}", *flags] if types else []

    @contextlib.contextmanager
    def open(self, choice: Choice) -> Iterator[Backend]:
        flags = self.command(choice).partition(" ")[2]
        server = open_server(
            self.name,
            Endpoint(command=f"{shlex.quote(self.program)} {flags} --host {LOOPBACK}"),
            ClientSettings(dialect=self.DIALECT),
            # A second try would find the first remembered.
            ConnectionSettings(directory=str(self.folder), timeout_s=_TIMEOUT_S, retries=0),
            self.folder / "servers.log",
        )
        try:
            yield _Unstreamed(server)
        finally:
            close_server(server)


class _Unstreamed:
    """A client that woke for every token would take a core from the server's threads."""

    def __init__(self, server: Server) -> None:
        self._server = server

    def answer(self, query: Query) -> Result:
        answer = self._server.exchange(query, RequestOptions(stream=False, cached=False))
        return replace(answer, prefill_ms=answer.seen.prompt_ms or 0.0)


def llama_servers(
    kind: type[LlamaServer], given: str, settings: Settings, folder: Path, longest: int
) -> list[LlamaServer]:
    """One for each precision. Raises UnsupportedError with why there is none."""
    if (found := shutil.which(given)) is None:
        raise UnsupportedError(f"{given} is not on PATH")
    if torch.device(settings.device).type != "cpu":
        raise UnsupportedError("it is a peer on the CPU only")
    program = str(Path(found).absolute())
    build = fair_build(kind.TITLE, program, folder)
    formats = {bits: _FORMATS[bits] for bits in sorted(settings.peer_bits, reverse=True)}
    files = {f"{one}.gguf": one for own in formats.values() for one in own}
    _convert(settings.model, settings.revision, folder, files)
    if settings.assistant:
        _convert(settings.assistant, None, folder, {DRAFT_FILE: "Q8_0"})
    gc.collect()  # The servers need the memory of the models that were converted.
    return [
        kind(
            program=program,
            name=f"{kind.TITLE} {'Q8_0' if bits == 8 else '16-bit'}",
            bits=bits,
            build=build,
            knobs={"format": [f"-m {one}.gguf" for one in own], **kind.KNOBS},
            speculation=kind.ASSISTED if settings.assistant else kind.FREE,
            folder=folder,
            context=longest + _SPARE_CONTEXT,
        )
        for bits, own in formats.items()
    ]


def fair_build(title: str, program: str, folder: Path) -> str:
    """Its name and instructions. A build that lacks some of this processor's is refused."""
    version = re.search(r"version: *(.*)", _said([program, "--version"]))
    name = f"{title} {version[1].strip() if version else 'of no stated version'}"
    # It lists them before it misses its model.
    absent = ["-v", "-m", str(folder / "absent.gguf"), "--host", LOOPBACK, "--port", "0"]
    if not (line := re.search(r'system_info(?::.*CPU :|=")(.*)', _said([program, *absent]))):
        raise UnsupportedError(f"{name} does not say which instructions it uses")
    listed, has = re.findall(r"(\w+) = 1", line[1]), torch.cpu.get_capabilities()
    build = f"{name}, with {', '.join(listed)}"
    if lacks := [one for one, ours in _INSTRUCTIONS.items() if has.get(ours) and one not in listed]:
        raise UnsupportedError(
            f"{build}, lacks this processor's {', '.join(lacks)}, so a ratio would mislead; build "
            "it with GGML_NATIVE=ON"
        )
    return build


def _said(command: Sequence[str]) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=30)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout + done.stderr


def _convert(name: str, revision: str | None, folder: Path, files: dict[str, str]) -> None:
    if all((folder / file).exists() for file in files):  # For another peer.
        return
    refuse_unknown(load_config(name, revision))
    model, tokenizer = load_model(name, revision), load_tokenizer(name, revision)
    for file, precision in files.items():
        say("bench", f"writing {name} in {precision}")
        try:
            with replacing(folder / file) as scratch:
                write_gguf(model, scratch, tokenizer, precision)
        except gguf.QuantError as error:
            raise UnsupportedError(f"{name} has no {precision} form: {error}") from error
