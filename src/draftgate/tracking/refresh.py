"""Keep MLflow in step with the evidence: the results folder's own store, and a team's."""

import contextlib
import json
import os
from pathlib import Path

from draftgate.evidence.attempts import Inspector
from draftgate.evidence.hashing import digest, remembered_hash, write_text
from draftgate.evidence.locks import locked
from draftgate.report.studies import Study, read_studies
from draftgate.report.text import clipped, one_line
from draftgate.settings.secrets import MASK, masked, secrets_in
from draftgate.tracking.database import ENVIRONMENT, Database
from draftgate.tracking.entries import read_entries

_LAYOUT = 3  # Raised when runs are to be logged differently, so that old ones are looked at again.
# MLflow would wait minutes for a server that is down, and a retried request may make a run twice.
_IMPATIENCE = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0", "MLFLOW_HTTP_REQUEST_TIMEOUT": "20"}


def refresh_index(root: Path, *, include_private: bool) -> str:
    """Log what is new or has changed. Gives a line about the team's store, if one is named."""
    database = Database(root)
    with locked(database.folder / ".lock", lambda: None):
        inspector = Inspector(root, remembered_hash)
        studies = read_studies(inspector)
        _refresh_local(database, inspector, studies, include_private)
        address = os.environ.get("MLFLOW_TRACKING_URI", "").strip()
        is_ours = Path(address.removeprefix("sqlite:///")).resolve() == database.path
        return _refresh_shared(address, inspector, studies) if address and not is_ours else ""


def studies_page(root: Path) -> str:
    """What follows the server's address, as of the last refresh."""
    return str(_last_refresh(Database(root))["page"])


def _refresh_local(
    database: Database, inspector: Inspector, studies: list[Study], include_private: bool
) -> None:
    """Importing MLflow takes seconds, so that is done only if the evidence or the store changed."""
    entries = read_entries(inspector, include_private=include_private)
    stands = [
        (one.name, one.last.key, sorted(a.name for a in one.current.values())) for one in studies
    ]
    evidence = digest([_LAYOUT, stands, {name: one.fingerprint for name, one in entries.items()}])
    if _last_refresh(database).get("of") == [evidence, database.state()]:
        return
    database.set_aside_if_ruined()
    os.environ.update(ENVIRONMENT)
    from draftgate.tracking.wanted import wanted_runs
    from draftgate.tracking.writer import write_local

    page = write_local(database, wanted_runs(entries, studies))
    record = {"of": [evidence, database.state()], "page": page}
    write_text(database.folder / "refreshed.json", json.dumps(record))


def _last_refresh(database: Database) -> dict:
    with contextlib.suppress(OSError, ValueError, TypeError):
        return dict(json.loads((database.folder / "refreshed.json").read_bytes()))
    return {}


def _refresh_shared(address: str, inspector: Inspector, studies: list[Study]) -> str:
    """Private files never go there. Whatever goes wrong, the run's evidence and status stand."""
    os.environ.update(_IMPATIENCE | dict(os.environ) | ENVIRONMENT)
    from draftgate.tracking.wanted import wanted_runs
    from draftgate.tracking.writer import write_shared

    wanted = wanted_runs(read_entries(inspector, include_private=False), studies)
    try:
        page = write_shared(address, wanted)
    except Exception as error:  # Each of MLflow's stores raises errors of its own.
        cause = str(error)
        for secret in secrets_in(address):
            cause = cause.replace(secret, MASK)
        return (
            f"draftgate: MLflow at {masked(address)} could not be brought up to date "
            f"({clipped(one_line(cause), 240)}). No evidence is lost: the next run catches up, as "
            "does `draftgate run report`."
        )
    where = masked(address).rstrip("/")
    return f"MLflow: {where}/{page}" if address.startswith("http") else f"MLflow: {where}"
