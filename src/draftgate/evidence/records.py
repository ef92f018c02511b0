"""The two documents of a job: its spec, frozen when it is planned, and its evidence.json."""

import json
from pathlib import Path
from typing import Any, ClassVar, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from draftgate.errors import EvidenceError
from draftgate.evidence.hashing import digest, write_text
from draftgate.evidence.names import NOT_IN_STUDY
from draftgate.evidence.upgrade import upgraded

FORMAT_VERSION = 2
MANIFEST = "evidence.json"
_UNREADABLE = f"{MANIFEST} is cut short or unreadable"

Verdict = Literal["passed", "failed", "skipped"]
R = TypeVar("R", bound="Record")


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class Summary(Record):
    """What a job found. Its numbers go to MLflow."""

    JOB: ClassVar[str]  # The job that writes it, where only one does.


class Input(Record):
    """Something from outside. Only its digest is in a key, so moving it re-runs nothing."""

    # A tree has subfolders. A log is a file, a folder or a pattern.
    kind: Literal["file", "folder", "tree", "log", "checkpoint", "tokenizer"]
    location: str
    revision: str | None = None  # Of a hub model.
    digest: str


class Ingredients(Record):
    """All that a job's key hashes."""

    job: str
    source: dict[str, str]  # A hash for each module.
    settings: dict[str, Any]  # The job's slice of the config. It can read no other.
    inputs: dict[str, str]
    libraries: dict[str, str]
    upstream: dict[str, str]  # The keys of the jobs whose data it reads.
    machine: str | None  # For jobs whose numbers depend on the hardware.

    @property
    def key(self) -> str:
        return digest(self.model_dump(mode="json"))[:16]


class Spec(Record):
    """What a job is to do. A later edit of the config cannot change a job that is queued."""

    stage: str
    module: str
    classes: list[str]  # Configured `_target_`s.
    ingredients: Ingredients
    inputs: dict[str, Input]
    gates: dict[str, str]  # Keys of jobs that must have passed, but whose data it does not read.
    timed: bool
    threads: int
    config: dict[str, Any]
    overrides: list[str]
    supersedes: int | None = None  # A forced re-run: this attempt and older ones do not count.

    @property
    def left_out(self) -> bool:
        """It stands in for a stage that this kind of study does not have."""
        return self.module.endswith(NOT_IN_STUDY)

    @property
    def name(self) -> str:
        return self.ingredients.job

    @property
    def key(self) -> str:
        return self.ingredients.key


class Output(Record):
    sha256: str
    rows: int | None  # None if it is not a table.
    private: bool  # Holds text or token ids, or weights trained on them.
    derived: bool  # Computed from other retained tables; `draftgate verify` computes it again.


class Upstream(Record):
    key: str
    attempt: int
    sha256: str  # Of its evidence.json.


class Manifest(Record):
    format_version: int = FORMAT_VERSION
    study_id: str
    experiment: str
    stage: str
    job: str
    module: str
    key: str
    attempt: int
    verdict: Verdict
    reason: str
    summary: dict[str, Any]
    faults: dict[str, str] = {}  # The arms whose outputs it found wrong, and how.
    set_aside: list[str] = []  # Earlier attempts whose faults the user has set aside.
    started: str
    finished: str
    seconds: float
    resumed: int  # Earlier starts of this attempt that did not finish.
    commit: str | None
    dirty: bool | None
    source_digest: str
    undigested_modules: list[str]  # Loaded, though the digest did not foresee it.
    undigested_files: list[str] = []  # Read by the user's code, and not in the key.
    ingredients: Ingredients
    config: dict[str, Any]
    overrides: list[str]
    inputs: dict[str, Input]
    input_hashes: dict[str, dict[str, str]]  # The bytes that were really read, by file.
    data_rights: str | None
    machine: dict[str, Any]
    threads: int
    engine: dict[str, Any] | None  # Engine, kernels, device and precision.
    contention: dict[str, Any]
    peak_memory_bytes: int
    peak_gpu_bytes: int | None = None  # What torch reserved, if the job used CUDA.
    outputs: dict[str, Output]  # By path within the attempt's folder.
    upstream: dict[str, Upstream]  # The attempts that it read.
    gates: dict[str, Upstream]
    # Of an upgraded report: the stages whose error it quotes as that was raised.
    unscreened: list[str] = Field(default=[], exclude=True)

    def summary_as(self, kind: type[R]) -> R:
        return kind.model_validate(self.summary)

    def settings_as(self, kind: type[R]) -> R:
        return kind.model_validate(self.ingredients.settings)

    @property
    def ruled_out(self) -> bool:
        """Skipped before it measured anything."""
        return self.verdict == "skipped" and not self.outputs

    @property
    def outside_key(self) -> list[str]:
        """The user's modules and files that it used, and whose editing will not make it stale."""
        own = [name for name in self.undigested_modules if name.partition(".")[0] != "draftgate"]
        return sorted([*own, *self.undigested_files])

    def write(self, folder: Path) -> None:
        write_sealed(folder, self.model_dump(mode="json"))

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        """As today's types, whichever release wrote it. Only `key` is the key that it had."""
        try:
            return cls.model_validate(upgraded(read_sealed(folder), folder, read_sealed))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise EvidenceError(_UNREADABLE) from error


def write_sealed(folder: Path, content: dict[str, Any]) -> None:
    sealed = {**content, "seal": digest(content)}
    write_text(folder / MANIFEST, json.dumps(sealed, indent=1, ensure_ascii=False) + "\n")


def read_sealed(folder: Path) -> dict[str, Any]:
    """A manifest just as it was written."""
    try:
        content: dict[str, Any] = json.loads((folder / MANIFEST).read_text(encoding="utf-8"))
        version, seal = content["format_version"], content.pop("seal", None)
        if version > FORMAT_VERSION:
            raise EvidenceError(f"{MANIFEST} has format {version}; upgrade draftgate to read it")
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise EvidenceError(_UNREADABLE) from error
    if seal != digest(content):
        raise EvidenceError(f"{MANIFEST} was edited after it was written")
    return content
