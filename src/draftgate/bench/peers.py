"""The peers of one benchmark: found, tuned, and kept running while the requests are timed."""

import contextlib
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from draftgate.backends.protocol import Backend
from draftgate.bench.ik_llama import IkServer
from draftgate.bench.llama_cpp import LlamaServer, llama_servers
from draftgate.bench.openvino import OpenVino
from draftgate.bench.records import Benchmark, PeerArm
from draftgate.bench.samples import Samples
from draftgate.bench.tuning import Choice, Peer, Tuning, warm_up
from draftgate.errors import ServerError, UnsupportedError
from draftgate.host.contention import own_cpu_s

_SETTLE_S, _WATCH_S = 0.1, 1.0


@contextlib.contextmanager
def tuned_peers(
    benchmark: Benchmark, samples: Samples, tuning: Tuning
) -> Iterator[dict[str, Backend]]:
    """Their trials and arms go into `benchmark`, and so does the reason where there is none."""
    settings = benchmark.settings
    longest = settings.tokens + max(len(one.tokens) for one in [*samples.timed, *samples.tune])
    with contextlib.ExitStack() as stack:
        folder, peers = Path(stack.enter_context(tempfile.TemporaryDirectory())), list[Peer]()
        for kind, program in ((LlamaServer, "llama-server"), (IkServer, settings.ik_llama)):
            try:
                peers += llama_servers(kind, program, settings, folder, longest) if program else []
            except UnsupportedError as reason:
                benchmark.not_run[kind.TITLE] = str(reason)
        if settings.openvino:
            precisions = dict.fromkeys(settings.peer_bits)
            exports, assisted = Path(settings.openvino), bool(settings.assistant)
            peers += [OpenVino(exports, bits, assisted, longest) for bits in precisions]
        arms, backends = list[tuple[Peer, Choice, str | None]](), {}
        for peer in peers:
            plain, drafting = tuning.best_choices(peer)
            arms += [(peer, plain, None), (peer, drafting, peer.name)]
        for peer, choice, base in arms:
            if base in benchmark.not_run:
                continue
            method = f"{base}, speculation" if base else peer.name
            arm = PeerArm(method, peer.bits, peer.build, peer.command(choice), base)
            try:
                backend = stack.enter_context(peer.open(choice))
                warm_up(backend, samples.tune[0])
            except ServerError as error:
                benchmark.not_run[arm.method] = error.cause
            else:
                backends[arm.method] = backend
                benchmark.peers.append(arm)
        if backends:
            benchmark.idle_cores = _idle_cores()
        yield backends


def _idle_cores() -> float:
    """A peer that spins while it waits would slow whichever arm is being timed."""
    time.sleep(_SETTLE_S)
    before_s = own_cpu_s()
    time.sleep(_WATCH_S)
    return (own_cpu_s() - before_s) / _WATCH_S
