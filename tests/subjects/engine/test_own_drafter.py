"""A user's drafter with files of its own: its evidence, and its export."""

import shutil
import sys
from pathlib import Path

import pytest
from support.requests import run_jobs as run_jobs

import draftgate
from draftgate.commands.export_arm import export_arm
from draftgate.pipeline.plan import Plan
from draftgate.pipeline.publish import refresh_report
from draftgate.pipeline.status import stage_statuses

DRAFTER = """
import importlib
from pathlib import Path

class Reader:
    def __init__(self, sources, corpus, mode, far):
        assert mode == "data"
        files = [sources[0]["file"], Path(corpus, "deep", "id"), far, "declared", "forgotten"]
        self.ids = [int(Path(file).read_text()) for file in files]
        importlib.import_module("reader_" + "plugin")
        importlib.import_module("colorsys")
        Path("scratch").write_text("its own output")
        Path("scratch").read_text()

    def propose(self, history, limit):
        return self.ids
"""
FILES = {"first": "1", "tables/deep/id": "2", "far": "3", "declared": "4", "forgotten": "5"}


@pytest.fixture
def settings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = {"reader.py": DRAFTER, "reader_plugin.py": "", "data/unread": ""}
    for name, text in (FILES | code).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    arguments = f"sources:[{{file:first}}],corpus:tables,mode:data,far:'{tmp_path}/far'"
    yield [f"+drafters.own={{_target_:reader.Reader,{arguments},_files_:[tables,declared]}}"]
    for name in ("reader", "reader_plugin"):
        sys.modules.pop(name, None)


def test_what_is_outside_the_key_is_named_and_the_rest_goes_home(settings, run_jobs, capsys):
    sweep = run_jobs("draft_sweep", *settings)
    assert sweep.manifest.outside_key == ["forgotten", "reader_plugin"]
    said = "NOT IN THE KEY: your code used forgotten, reader_plugin."
    assert said in capsys.readouterr().err

    run_jobs("lookup_baseline", *settings)
    plan = Plan(["experiment=tiny", *settings])
    assert said in stage_statuses(plan, plan.store())["lookup_baseline"].reason
    page = refresh_report(plan).with_suffix(".md").read_text()
    assert "NOT IN THE KEY" in page[: page.index("Is it correct?")]

    export_arm({"draft_sweep": sweep}, "own", Path("out"))
    assert "declared to stay" in capsys.readouterr().err
    shutil.rmtree("tables")
    for name in ("first", "far"):
        Path(name).unlink()
    drafter = draftgate.load_drafter(
        Path("out").rename("moved"), draftgate.load_target("builtin:tiny")
    )
    assert drafter.start([1]).propose([1], 5) == [1, 2, 3, 4, 5]
