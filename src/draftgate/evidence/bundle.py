"""A bundle to publish: all retained evidence without local paths, and its report."""

import contextlib
import shutil
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from draftgate.errors import ConfigError, EvidenceError, InputError
from draftgate.evidence.attempts import (
    BUNDLE,
    Bundle,
    Inspector,
    attempt_folders,
    attempt_name,
    has_finished,
    withholdable,
)
from draftgate.evidence.faults import scope_of
from draftgate.evidence.hashing import file_hash, write_text
from draftgate.evidence.layout import study_name
from draftgate.evidence.records import MANIFEST, Manifest, read_sealed, write_sealed
from draftgate.evidence.redact import redact, redact_override
from draftgate.evidence.source import source_hashes
from draftgate.evidence.store import Store
from draftgate.evidence.view import Evidence

_TARS = (".tar.gz", ".tgz", ".tar.xz")
Render = Callable[[Evidence, Path], list[Path]]  # Writes a report's public pages in a folder.


@dataclass(frozen=True, slots=True)
class Exported:
    bundle: Bundle
    with_paths: list[str]  # Attempts whose key or summary holds a path, which therefore stays.
    studies: list[str]  # That ran its attempts.


def export(
    root: Path,
    destination: Path,
    *,
    include_private: bool,
    report: Manifest | None = None,
    only: Collection[str] | None = None,
    render: Render | None = None,
) -> Exported:
    """With the pages of `report`, or else of the latest one. `only` names attempts."""
    if destination.resolve().is_relative_to(root.resolve()):
        raise ConfigError(f"{destination} is inside the results folder; choose a place outside it")
    archive = destination.name.endswith((*_TARS, ".zip"))
    if destination.exists() and (archive or not destination.is_dir() or any(destination.iterdir())):
        raise ConfigError(f"{destination} exists already; remove it, or choose another name")
    inspector = Inspector(root)
    manifests, report = _intact(inspector), _report(root, report)
    unfinished = [attempt_name(one) for one in attempt_folders(root) if not has_finished(one)]
    if only is not None:
        # Other studies' runs back the report's figures, but their prompts must stay behind.
        others = [] if include_private else _on_leaderboard(manifests, report)
        keys = _keys_beneath(manifests, [*only, *others])
        manifests = {name: one for name, one in manifests.items() if _key_of(name) in keys}
        jobs = {one.job for one in manifests.values()}
        unfinished = [name for name in unfinished if name.partition("/")[0] in jobs]
    destination = destination.resolve()
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=destination.parent) as scratch:
        made = Path(scratch, "draftgate-bundle")
        withheld = _copy_attempts(made, root, manifests, include_private)
        pages = _write_pages(made, root, report, include_private, render)
        hashed = [made / name / MANIFEST for name in manifests] + pages
        bundle = Bundle(
            include_private=include_private,
            files={path.relative_to(made).as_posix(): file_hash(path) for path in hashed},
            originals={name: inspector.inspect(root / name).sha256 for name in manifests},
            withheld=withheld,
            unfinished=unfinished,
        )
        write_text(made / BUNDLE, bundle.model_dump_json(indent=1) + "\n")
        (_pack(made, destination.name) if archive else made).replace(destination)
    fixed = {name: [m.ingredients.settings, m.summary, m.reason] for name, m in manifests.items()}
    with_paths = [name for name, parts in fixed.items() if redact(parts) != parts]
    return Exported(bundle, with_paths, sorted({study_name(m.config) for m in manifests.values()}))


@contextlib.contextmanager
def unpacked(path: Path) -> Iterator[Path]:
    """The folder of a bundle that may be an archive."""
    if not path.is_file():
        yield path
        return
    with tempfile.TemporaryDirectory() as scratch:
        try:
            if path.suffix == ".zip":
                with zipfile.ZipFile(path) as zipped:
                    zipped.extractall(scratch)
            else:
                with tarfile.open(path) as tar:
                    tar.extractall(scratch, filter="data")
        except TypeError as error:  # There is no safe filter to extract with.
            raise InputError(f"unpack {path} first, or use Python 3.11.4 or later") from error
        except Exception as error:  # Each decompressor has errors of its own.
            raise InputError(f"{path} is not a whole .tar.gz, .tar.xz or .zip archive") from error
        if not (found := next(Path(scratch).glob(f"*/{BUNDLE}"), None)):
            raise InputError(f"{path} has no {BUNDLE}, so `draftgate export` did not write it")
        if beside := sorted({*Path(scratch).iterdir()} - {found.parent}):
            raise InputError(f"{path} holds {beside[0].name}, which is no part of its bundle")
        yield found.parent


def _intact(inspector: Inspector) -> dict[str, Manifest]:
    """Exporting seals each record again, which must never make a damaged one look whole."""
    for name, fault in inspector.faults():
        if name and not name.startswith("report/"):
            raise EvidenceError(
                f"{inspector.root / name}: {fault}. Restore that attempt, or move it out of the "
                "results folder; `draftgate verify` lists every fault"
            )
    manifests = {
        one.name: one.manifest
        for one in inspector.finished()
        if one.manifest and one.manifest.job != "report"
    }
    if not manifests:
        raise EvidenceError(f"there is no evidence in {inspector.root}")
    return manifests


def _key_of(attempt: str) -> str:
    return attempt.rpartition("/")[0]


def _on_leaderboard(manifests: dict[str, Manifest], report: Manifest) -> list[str]:
    """Only our own engine's runs are."""
    runs = report.ingredients.settings["retained"]
    return [run for run in runs if run in manifests and manifests[run].engine]


def _keys_beneath(manifests: dict[str, Manifest], attempts: list[str]) -> set[str]:
    """No failure is left out: all attempts at a key count, and all faults in a job's scope."""
    scopes = {scope_of(manifests[name].ingredients) for name in attempts if name in manifests}
    faulty = (name for name, one in manifests.items() if one.faults)
    attempts += [name for name in faulty if scope_of(manifests[name].ingredients) in scopes]
    keys, known = {*map(_key_of, attempts)}, set[str]()
    while keys != known:
        known = {*keys}
        for one in (one for name, one in manifests.items() if _key_of(name) in known):
            keys |= {
                f"{job}/{link.key}" for job, link in [*one.upstream.items(), *one.gates.items()]
            }
    return keys


def _report(root: Path, chosen: Manifest | None) -> Manifest:
    with contextlib.suppress(EvidenceError):
        chosen = chosen or Manifest.read(root / "report" / "latest")
        standing = Store(root).standing("report", chosen.key)
        if standing.current and (report := standing.manifest):
            runs = report.ingredients.settings["retained"]
            if all((root / run).is_dir() for run in runs) and not report.unscreened:
                return report
    raise EvidenceError(
        f"{root} has no current report to export; make one with `draftgate run report` and the "
        "settings of the run"
    )


def _copy_attempts(
    folder: Path, root: Path, manifests: dict[str, Manifest], include_private: bool
) -> list[str]:
    """Returns the files that were withheld."""
    withheld = []
    for name, manifest in manifests.items():
        _write_manifest(folder, name, root)
        for file, output in manifest.outputs.items():
            if withholdable(file, output) and not include_private:
                withheld.append(f"{name}/{file}")
            else:
                (folder / name / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(root / name / file, folder / name / file)
    return withheld


def _write_pages(
    folder: Path, root: Path, report: Manifest, include_private: bool, render: Render | None
) -> list[Path]:
    """The retained report. One that holds private text is rendered again from the bundle."""
    place = Path("report", report.key, str(report.attempt))
    if include_private or not any(output.private for output in report.outputs.values()):
        for file in report.outputs:
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(root / place / file, folder / file)
        return [folder / file for file in report.outputs]
    if (
        not render
        or not source_hashes([report.module]).items() <= report.ingredients.source.items()
    ):
        raise EvidenceError(
            "the report is private, and other code wrote it; make a public one with `draftgate "
            "run report` and the settings of the run"
        )
    return render(Evidence(folder / place, report.ingredients, report.upstream), folder)


def _write_manifest(folder: Path, name: str, root: Path) -> str:
    """In the format that it has. Without its paths it has another hash, so links are made again."""
    if not (folder / name / MANIFEST).exists():
        content = read_sealed(root / name)
        content["config"], content["engine"] = redact(content["config"]), redact(content["engine"])
        content["overrides"] = [redact_override(override) for override in content["overrides"]]
        for source in content["inputs"].values():
            source["location"] = redact(source["location"])
        for job, link in [*content["upstream"].items(), *content["gates"].items()]:
            link["sha256"] = _write_manifest(folder, f"{job}/{link['key']}/{link['attempt']}", root)
        write_sealed(folder / name, content)
    return file_hash(folder / name / MANIFEST)


def _pack(folder: Path, name: str) -> Path:
    def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.uid = member.gid = 0
        member.uname = member.gname = ""
        return member

    if not name.endswith(_TARS):
        return Path(shutil.make_archive(str(folder), "zip", folder.parent, folder.name))
    packed = folder.with_suffix(".packed")
    with tarfile.open(packed, "w:xz" if name.endswith(".xz") else "w:gz") as tar:
        tar.add(folder, folder.name, filter=anonymous)
    return packed
