"""MLflow's SQLite file, read directly: importing MLflow takes seconds.

Two things that its API cannot do are done here too: clearing a run, and moving its artifacts.
"""

import contextlib
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from draftgate.errors import ConfigError, EvidenceError

ATTEMPT_TAG = "draftgate.attempt"
FINGERPRINT_TAG = "draftgate.fingerprint"  # Set last: a run without it is not whole.
ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_LOGGING_LEVEL": "WARNING",
    # A pooled connection would keep to a file that has since been replaced.
    "MLFLOW_SQLALCHEMYSTORE_POOLCLASS": "NullPool",
}
_RUINED = (sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_RUNS = """
    SELECT attempt.value, runs.run_uuid, runs.experiment_id, fingerprint.value,
        runs.lifecycle_stage = 'deleted'
    FROM runs
    JOIN tags attempt ON attempt.run_uuid = runs.run_uuid AND attempt.key = ?
    LEFT JOIN tags fingerprint ON fingerprint.run_uuid = runs.run_uuid AND fingerprint.key = ?
    ORDER BY runs.start_time
"""


@dataclass(frozen=True, slots=True)
class Run:
    id: str
    experiment_id: int
    fingerprint: str | None
    deleted: bool  # By the user, in MLflow.


class Database:
    def __init__(self, root: Path) -> None:
        self.folder = root.resolve() / "mlflow"
        if "?" in str(self.folder):  # Its URI would end there, and name a file outside.
            raise ConfigError(f"MLflow cannot use a path with a ?; rename {root.resolve()}")
        self.path = self.folder / "mlflow.db"
        self.artifacts = self.folder / "artifacts"

    def artifacts_of(self, run_id: str) -> Path:
        return self.artifacts / run_id / "artifacts"

    def runs(self) -> dict[str, Run]:
        """Ours, by attempt, oldest first."""
        if not self.path.exists():
            return {}
        with self._transaction() as sql:
            rows = sql.execute(_RUNS, (ATTEMPT_TAG, FINGERPRINT_TAG))
            return {attempt: Run(*run) for attempt, *run in rows}

    def set_aside_if_ruined(self) -> None:
        if self.path.exists() and not self._is_sound():
            self.path.replace(self.path.with_name("mlflow.db.corrupt"))

    def follow_move(self) -> None:
        """MLflow keeps absolute paths. Point them at where the results folder is now."""
        if not self.path.exists():
            return
        here, ending = self.artifacts.as_uri(), "/mlflow/artifacts"
        with self._transaction() as sql:
            places = sql.execute("SELECT DISTINCT artifact_location FROM experiments").fetchall()
            for (old,) in places:
                if old != here and old.startswith("file:") and old.endswith(ending):
                    move = "UPDATE {0} SET {1} = ?2 || substr({1}, length(?1) + 1)"
                    move += " WHERE instr({1}, ?1) = 1"
                    sql.execute(move.format("runs", "artifact_uri"), (old, here))
                    sql.execute(move.format("experiments", "artifact_location"), (old, here))

    def clear(self, run: Run, experiment_id: int) -> None:
        """Take out what was logged from the evidence. Notes and tags stay."""
        with self._transaction() as sql:
            for table in ("params", "metrics", "latest_metrics"):
                sql.execute(f"DELETE FROM {table} WHERE run_uuid = ?", (run.id,))
            sql.execute(
                "DELETE FROM tags WHERE run_uuid = ? AND key = ?", (run.id, FINGERPRINT_TAG)
            )
            sql.execute(
                "UPDATE runs SET experiment_id = ? WHERE run_uuid = ?", (experiment_id, run.id)
            )

    def _is_sound(self) -> bool:
        with contextlib.closing(sqlite3.connect(self.path, timeout=30)) as sql:
            try:
                sql.execute(_RUNS, ("", ""))
                return bool(sql.execute("PRAGMA quick_check(1)").fetchone() == ("ok",))
            except sqlite3.Error as error:
                # Any other error, such as a lock or a full disk, is not the file's fault.
                return error.sqlite_errorcode & 0xFF not in _RUINED

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with contextlib.closing(sqlite3.connect(self.path, timeout=30)) as sql, sql:
                yield sql
        except sqlite3.Error as error:
            raise EvidenceError(f"the MLflow index {self.path} cannot be used: {error}") from error


def uri(path: Path) -> str:
    return f"sqlite:///{path}"
