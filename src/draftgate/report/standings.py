"""The leaderboard's rows, from the raw requests and rounds of one timed run."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from draftgate.evidence.names import PILOT_PREFIX, POOLED
from draftgate.evidence.records import Record
from draftgate.evidence.view import Finished
from draftgate.report.text import clipped, several
from draftgate.settings.study import StudySettings
from draftgate.stats.acceptance import Acceptance, acceptance
from draftgate.stats.bootstrap import Bootstrap
from draftgate.stats.comparison import whole_ratio
from draftgate.stats.interval import Ratio
from draftgate.stats.runs import Runs
from draftgate.study.records import Workload

# Other jobs may have tables of the same names.
_REQUEST_COLUMNS = {
    *("request", "prompt_id", "stratum", "document", "arm", "drafter", "cap"),
    *("condition", "repeat", "total_ms", "other_cores", "identity"),
}


class _Drafters(Record):
    """The entries of a timed job's free drafters, and of its trained ones."""

    drafters: dict[str, dict[str, Any]] = {}
    arms: dict[str, dict[str, Any]] = {}


@dataclass(frozen=True, slots=True)
class Standing:
    folder: Path
    run: str
    failed: bool
    prompts: str  # The strata that the arm ran on.
    timed: int  # Prompts.
    drafter: str
    cap: int
    tau: float | None
    speedup: Ratio
    acceptance: Acceptance
    other_cores: float
    outputs: str


def standings(run: Finished, bootstrap: Bootstrap) -> Iterator[Standing]:
    requests, manifest = run.frame("requests"), run.manifest
    rounds = run.frame("rounds")
    if rounds.empty or not set(requests) >= _REQUEST_COLUMNS:  # A server shows no rounds.
        return
    workload = run.summary_of(Workload)
    bootstrap = replace(bootstrap, shares=workload.shares)
    # Prefill gives the first token, and the rounds all the others.
    committed = requests["request"].map(rounds.groupby("request")["committed"].sum()).fillna(0)
    runs = Runs(requests.assign(output_tokens=1 + committed), rounds)
    runs = runs.where(requests["condition"] == "measured")
    ordinary, settings = runs.of_arm("ordinary"), run.settings(_Drafters)
    trained = {PILOT_PREFIX + name: entry for name, entry in settings.arms.items()}
    drafters = settings.drafters | trained
    name = f"{clipped(manifest.study_id, 20)} {manifest.key[:6]}/{manifest.attempt}"
    study = StudySettings.model_validate(manifest.config["study"])
    if study.smoke and "smoke" not in name:
        name += ", smoke"
    if study.departs:
        name += ", departure"
    drafting = runs.requests[runs.requests["cap"] > 0]
    for (arm, drafter, cap), own in drafting.groupby(["arm", "drafter", "cap"]):
        strata = sorted(own["stratum"].unique())
        everywhere = len(strata) > 1 and set(strata) >= workload.test_documents.keys()
        timed = runs.of_arm(arm)
        yield Standing(
            folder=run.folder,
            run=name,
            failed=manifest.verdict == "failed",
            prompts=POOLED if everywhere else ", ".join(strata),
            timed=own["prompt_id"].nunique(),
            drafter=drafter,
            cap=int(cap),
            tau=drafters.get(drafter, {}).get("tau"),
            speedup=whole_ratio(timed.requests, ordinary.requests, bootstrap),
            acceptance=acceptance(timed.once().rounds),
            other_cores=float((own["other_cores"] * own["total_ms"]).sum() / own["total_ms"].sum()),
            outputs=_outputs(own["identity"]),
        )


def _outputs(identity: pd.Series) -> str:
    if ties := int((identity == "near_tie").sum()):
        return several(ties, "near tie")
    return "sampled" if (identity == "sampled").any() else "equal"
