"""The chain's edges, read from the `needs(...)` of each rule. They are written nowhere else."""

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass

from draftgate.settings.project import PROJECT

_NEEDS = re.compile(r'^\s+(needs\(\s*"[^)]*\))', re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Edges:
    reads: Sequence[str] = ()  # Their keys are in its key.
    gates: Sequence[str] = ()  # They must have passed, and are not in its key.


def rule_edges() -> dict[str, Edges]:
    """By rule. A plan is made without Snakemake too, so the calls are read and not run."""
    edges = {}
    for file in sorted((PROJECT / "workflow" / "rules").glob("*.smk")):
        for text in _NEEDS.findall(file.read_text(encoding="utf-8")):
            match ast.parse(text, mode="eval").body:
                case ast.Call(args=[ast.Constant(str(job))], keywords=keywords):
                    named = {str(word.arg): ast.literal_eval(word.value) for word in keywords}
                    edges[job.partition(".")[0]] = Edges(**named)
    return edges
