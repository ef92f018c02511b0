"""A target's cost table on this machine: measured once, and then read from a cache."""

import contextlib
import functools
import hashlib
import json
import logging
import math
import os
import random
import tempfile
from dataclasses import asdict, astuple
from pathlib import Path
from typing import Any

import torch
import transformers

import draftgate.targets
from draftgate.decoding.clock import now_ms
from draftgate.decoding.costs import Cost, CostTable
from draftgate.evidence.hashing import digest
from draftgate.host.folders import cache_home
from draftgate.host.processor import processor_name
from draftgate.targets.protocol import Block, Target, verify_greedy

WIDEST = 17  # Rows: the pending token, and the most drafts that the verifier gate tries.
_FORMAT = 1
_SHORT, _BATCH = 8, 8  # Most passes are timed after so few tokens, since prefill is dear.
_LONG_ROWS, _BATCH_ROWS = (1, 2, 3, WIDEST - 2, WIDEST - 1, WIDEST), (1, 2, 4)
_LARGE_BYTES = 1 << 30  # Such a model's passes are slow and steady, so it gets fewer.
_Cell = tuple[int, int, int]  # Batch, context, rows.
_unsaved: dict[Path, CostTable] = {}  # Tables that could not be written last for the process.


def measured_costs(target: Target) -> CostTable:
    """Every process on this machine gets the same table, until its file is deleted."""
    folder = os.environ.get("DRAFTGATE_COSTS_DIR") or _usual_folder()
    path = Path(folder, f"{_key(target)}.json")
    if table := _read(path) or _unsaved.get(path):
        return table
    logging.getLogger(__name__).info("timing this model's passes, once, for %s", path)
    table = measure(target)
    with contextlib.suppress(OSError):
        _write(path, table)
    return _read(path) or _unsaved.setdefault(path, table)


def measure(target: Target) -> CostTable:
    """Interference only ever adds time, so each cell is the least of its interleaved samples."""
    large = target.info.weight_bytes > _LARGE_BYTES
    sweeps, long = (3, 192) if large else (6, 448)
    room = (target.info.context_limit or math.inf) - WIDEST * (sweeps + 1) - _SHORT
    if room < _SHORT:  # The passes do not fit, so a toy's costs are a guess.
        return CostTable([Cost(1, _SHORT, 1, 1.0), Cost(1, _SHORT, WIDEST, 2.0)])
    long = int(min(long, room + 1))
    cells = [(1, _SHORT, rows) for rows in range(1, WIDEST + 1)]
    cells += [(1, long, rows) for rows in _LONG_ROWS]
    cells += [(_BATCH, _SHORT, rows) for rows in _BATCH_ROWS]
    least = _least_times(target, cells, sweeps)

    short = [least[1, _SHORT, rows] for rows in range(1, WIDEST + 1)]
    short = [min(short[at:]) for at in range(WIDEST)]
    # What the context adds is small beside the noise, so it is a line through two means.
    added = [max(least[1, long, rows] - short[rows - 1], 0.0) for rows in _LONG_ROWS]
    narrow, wide = sum(added[:3]) / 3, sum(added[3:]) / 3
    each_row = max(wide - narrow, 0.0) / (WIDEST - 3)
    reading = max(narrow - 2 * each_row, 0.0)
    times = {(1, rows): ms for rows, ms in enumerate(short, 1)}
    times |= {(_BATCH, rows): least[_BATCH, _SHORT, rows] for rows in _BATCH_ROWS}
    return CostTable(
        cost
        for (batch, rows), ms in times.items()
        for cost in (
            Cost(batch, _SHORT, rows, ms),
            Cost(batch, long, rows, ms + batch * (reading + rows * each_row)),
        )
    )


def _least_times(target: Target, cells: list[_Cell], sweeps: int) -> dict[_Cell, float]:
    source, device = random.Random(0), target.info.device

    def tokens(count: int) -> list[int]:
        return source.choices(range(target.info.vocab_size), k=count)

    @functools.cache
    def session(context: int, _place: int) -> Any:
        return target.prefill(tokens(context), WIDEST * (sweeps + 1))[0]

    least = dict.fromkeys(cells, math.inf)
    for _ in range(sweeps):
        for cell in source.sample(cells, len(cells)):
            batch, context, rows = cell
            places = range(batch) if batch > 1 else [-1]
            work = [(session(context, at), Block.chain(tokens(rows))) for at in places]
            began_ms = now_ms(device)
            verify_greedy(target, work)
            for own, _ in work:
                own.commit([0])
            least[cell] = min(least[cell], now_ms(device) - began_ms)
    return least


def _usual_folder() -> Path:
    try:
        return cache_home() / "draftgate" / "costs"
    except OSError:  # Nowhere can be written.
        return Path(os.devnull)


def _key(target: Target) -> str:
    """`info` has the engine, its kernels, and the model's shape as its vocabulary and bytes."""
    device = target.info.device
    card = torch.cuda.get_device_name(device) if device.startswith("cuda") else ""
    machine = processor_name(), card, torch.get_num_threads(), os.environ.get("CC")
    code = _FORMAT, str(torch.__version__), transformers.__version__, _engines_digest()
    facts = astuple(target.info), machine, code
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:24]


@functools.cache
def _engines_digest() -> str:
    files = sorted(Path(draftgate.targets.__file__).parent.rglob("*"))
    texts = (file.read_bytes() for file in files if file.suffix in (".py", ".c", ".h"))
    return hashlib.sha256(b"".join(texts)).hexdigest()


def _read(path: Path) -> CostTable | None:
    """None unless the file is as it was written."""
    try:
        found = json.loads(path.read_bytes())
        if found["sha256"] == digest(found["costs"]):
            return CostTable(Cost(**cost) for cost in found["costs"])
    except (OSError, ValueError, KeyError, TypeError):
        pass
    return None


def _write(path: Path, table: CostTable) -> None:
    """Of two processes that measured at once, the first to finish decides for both."""
    costs = [asdict(cost) for cost in table.costs]
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        made = Path(scratch, path.name)
        made.write_text(json.dumps({"costs": costs, "sha256": digest(costs)}))
        try:
            path.hardlink_to(made)
        except OSError:
            if _read(path) is None:
                made.replace(path)
