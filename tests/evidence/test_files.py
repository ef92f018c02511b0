import json
import os
import tempfile
from dataclasses import dataclass
from typing import Literal

import pyarrow as pa
import pytest

from draftgate.errors import EvidenceError
from draftgate.evidence import hashing
from draftgate.evidence.locks import machine_lock
from draftgate.evidence.records import FORMAT_VERSION, Manifest
from draftgate.evidence.tables import Table


def test_a_write_that_fails_leaves_the_old_file_and_no_litter(tmp_path):
    def fail_midway():
        with hashing.replacing(tmp_path / "file") as scratch:
            scratch.write_text("ne")
            raise OSError("full")

    hashing.write_text(tmp_path / "file", "old")
    with pytest.raises(OSError, match="full"):
        fail_midway()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_remembered_hash_is_not_fooled_by_an_old_date(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(hashing, "_WORTH_REMEMBERING", 0)
    weights = tmp_path / "weights"
    weights.write_text("one")
    first, stat = hashing.remembered_hash(weights), weights.stat()
    with monkeypatch.context() as unread:
        unread.delattr(hashing, "file_hash")
        assert hashing.remembered_hash(weights) == first
    while weights.stat().st_ctime_ns == stat.st_ctime_ns:
        weights.write_text("two")
    os.utime(weights, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert hashing.remembered_hash(weights) == hashing.file_hash(weights) != first


@pytest.mark.parametrize(
    ("first", "second", "waits"), [(False, False, False), (False, True, True), (True, False, True)]
)
def test_timed_work_has_the_machine_alone(first, second, waits, tmp_path, monkeypatch):
    def give_up():
        raise TimeoutError

    def must_wait():
        try:
            with machine_lock(give_up, alone=second):
                return False
        except TimeoutError:
            return True

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with machine_lock(give_up, alone=first):
        assert must_wait() == waits
    assert not must_wait()


def test_a_table_without_rows_has_its_declared_schema():
    @dataclass
    class Row:
        kind: Literal["a", "b"]
        margin: float | None
        tokens: list[int]

    assert Table("rows", Row).arrow([]).schema == pa.schema(
        [
            pa.field("kind", pa.string(), nullable=False),
            pa.field("margin", pa.float64()),
            pa.field("tokens", pa.list_(pa.int64()), nullable=False),
        ]
    )


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (json.dumps({"format_version": FORMAT_VERSION + 1}), "upgrade draftgate"),
        *((text, "unreadable") for text in ("", "[]", "null", "{}", '{"format_version": "1"}')),
    ],
)
def test_a_manifest_of_another_shape_is_refused(text, said, tmp_path):
    (tmp_path / "evidence.json").write_text(text)
    with pytest.raises(EvidenceError, match=said):
        Manifest.read(tmp_path)
