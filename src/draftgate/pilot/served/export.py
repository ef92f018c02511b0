"""Write the head, and those that had less data, as the server reads them."""

from dataclasses import dataclass
from pathlib import Path
from typing import cast

from draftgate.drafters.learned.eagle import EagleDrafter
from draftgate.drafters.learned.eagle_folder import write_head
from draftgate.drafters.learned.eagle_gguf import write_head_gguf
from draftgate.evidence.job import Job
from draftgate.evidence.tables import Table
from draftgate.evidence.view import Evidence, Findings
from draftgate.pilot.candidates import trained_entries, trained_file
from draftgate.pilot.records import Trained
from draftgate.pilot.served.records import WHOLE, ExportJob, Heads
from draftgate.subjects.engine.target import open_target


@dataclass(frozen=True, slots=True)
class Written:
    trained_by: str


WRITTEN = Table("written", Written)


def measure(job: Job) -> None:
    trained_entries(job)
    asked, target = job.settings(ExportJob), open_target(job)
    names = [one for one in (*asked.curve, WHOLE) if job.upstream(one).manifest.verdict == "passed"]
    for name in names:
        head = cast(EagleDrafter, trained_file(job, name)(target))
        (folder := job.folder / name).mkdir(exist_ok=True)
        write_for_server(folder / asked.head_file, head)
        for file in sorted(filter(lambda one: one.is_file(), folder.rglob("*"))):
            job.keep(file, private=True)
    job.write(WRITTEN, map(Written, names))


def write_for_server(path: Path, head: EagleDrafter) -> None:
    if path.suffix == ".gguf":
        write_head_gguf(path, head.model)
    else:
        path.mkdir(exist_ok=True)
        write_head(path, head)


def derive(evidence: Evidence) -> Findings:
    names = [row.trained_by for row in evidence.rows(WRITTEN.name, Written)]
    tokens = {name: evidence.summary_of(Trained, name).teacher_tokens for name in names}
    sizes = ", ".join(f"{count:,}" for count in tokens.values())
    return Findings(
        "passed", f"heads that learnt from {sizes} tokens", Heads(teacher_tokens=tokens)
    )
