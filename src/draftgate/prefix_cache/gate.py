"""PC-1: does the prefix cache keep every bit, hold no stale state, and save the work?"""

from draftgate.evidence.job import Job
from draftgate.evidence.tables import Table
from draftgate.evidence.view import Evidence, Findings
from draftgate.ncm.gate import CheckRow, LayerRows, gate_models, run_gate
from draftgate.prefix_cache.records import Gate

CHECKS = Table("checks", CheckRow)
LAYER_ROWS = Table("layer_rows", LayerRows)
# The gate certifies code, not a study, so no setting reaches it.
_BATCHES, _SEED = (1, 3, 16), 0


def measure(job: Job) -> None:
    job.engine = {"engine": "ncm", "device": "cpu", "dtype": "float32, float64 and bfloat16"}
    job.data_rights = "seeded random weights and tokens; no outside data"
    result = run_gate(gate_models(_SEED), _BATCHES, _SEED)
    job.write(CHECKS, result.checks)
    job.write(LAYER_ROWS, result.layer_rows)


def derive(evidence: Evidence) -> Findings:
    checks = evidence.rows("checks", CheckRow)
    failed = [check for check in checks if not check.passed]
    cases = len({check.case for check in checks})
    summary = Gate(checks=len(checks), failed=len(failed), cases=cases)
    if failed:
        first = f"{failed[0].check} ({failed[0].case}): {failed[0].detail}"
        return Findings("failed", f"{len(failed)} of {len(checks)} checks fail; {first}", summary)
    reason = f"{len(checks)} checks pass: logits are bitwise equal, and prefix work is done once"
    return Findings("passed", reason, summary)
