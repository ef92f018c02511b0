import json
import shutil

import pandas as pd
import pytest
from support.workflow import CHECKOUT, TINY, finished, fresh, project  # noqa: F401

from draftgate.errors import EvidenceError
from draftgate.evidence.bundle import export
from draftgate.evidence.layout import point
from draftgate.evidence.records import Manifest
from draftgate.tracking.database import Database
from draftgate.tracking.refresh import refresh_index


def test_text_that_a_refusal_quotes_reaches_the_terminal_but_no_report_index_or_bundle(fresh):
    (fresh.work / "headless.csv").write_text("Zanzibar's dose,Zanzibar said\nmore,text\n")
    fresh.draftgate("run", "workload")
    settings = ["workload.path=headless.csv"]
    refused = fresh.draftgate("run", "workload", *settings, check=False)
    assert "Zanzibar said" in refused.stderr.splitlines()[-1]
    fresh.python("-m", "draftgate.cli", "export", "bundle", TINY, *settings)

    assert "headless.csv" in (fresh.work / "bundle" / "report.md").read_text()
    files = [path for path in fresh.work.glob("*/**/*") if path.is_file()]
    assert {path.parent.name for path in files if b"Zanzibar" in path.read_bytes()} == {
        "starts",
        "logs",
    }


def holders(project, word=b"Zanzibar"):
    """The folders of the files that hold the word, in the results, the index and any bundle."""
    tables = (pd.read_parquet(path).to_csv().encode() for path in project.work.rglob("*.parquet"))
    assert not any(word in table for table in tables)
    files = [path for path in project.work.glob("*/**/*") if path.is_file()]
    return {path.resolve().parent.name for path in files if word in path.read_bytes()}


def test_a_foreign_error_in_any_job_reaches_the_terminal_but_no_report_index_or_bundle(project):
    done = project.python("-P", str(CHECKOUT / "tests" / "support" / "canary.py"), TINY)
    ended = json.loads(done.stdout.splitlines()[-1])
    asking = {job for job, how in ended.items() if how == "drafter"}
    assert {"draft_sweep", "baseline_timing", "pilot_sweep", "pilot_timing"} <= asking
    assert {"load_check", "serving_replay"} <= asking
    for job in ended:
        assert "Zanzibar" in done.stderr.split(f"[{job}] starts")[1].split("] starts")[0], job
    project.python("-m", "draftgate.cli", "export", "bundle", TINY)
    assert "KeyError in " in (project.work / "bundle" / "report.md").read_text()
    assert holders(project) == {"starts"}


def test_an_error_that_an_earlier_version_put_in_its_report_is_not_published(fresh):
    (fresh.work / "headless.csv").write_text("dose,said\nmore,text\n")
    settings = ["workload.path=headless.csv"]
    fresh.draftgate("run", "workload")
    fresh.draftgate("run", "workload", *settings, check=False)
    folder = fresh.attempts("report")[-1]
    old = fresh.evidence("report")
    old["format_version"] = 1
    old["ingredients"]["settings"].pop("errors_screened", None)
    old["ingredients"]["settings"]["stages"]["workload"]["reason"] = "KeyError: 'Zanzibar'"
    old["key"] = Manifest.model_validate(old).ingredients.key
    moved = folder.parent.rename(folder.parents[1] / old["key"]) / folder.name
    Manifest.model_validate(old).write(moved)
    point(fresh.results / "report" / "latest", moved)
    shutil.rmtree(Database(fresh.results).folder)

    refresh_index(fresh.results, include_private=False)
    assert holders(fresh) == {moved.name}
    with pytest.raises(EvidenceError, match="no current report"):
        export(fresh.results, fresh.work / "bundle", include_private=False)
