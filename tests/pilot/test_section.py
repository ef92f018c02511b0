"""The pilot's section, on a published study."""

import tarfile

from draftgate.evidence.view import Finished
from draftgate.pilot import section
from draftgate.report import plots
from draftgate.report.blocks import Drawing, Table
from draftgate.report.records import StudyConfig
from draftgate.report.sources import Sources
from draftgate.settings.project import PROJECT
from draftgate.stats.bootstrap import Bootstrap


def test_trained_drafters_rank_by_paired_gain_where_their_speed_ups_would_not(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(plots, "svg", lambda *_: Drawing(b"", b""))
    with tarfile.open(PROJECT / "docs" / "studies" / "DG-002.tar.xz") as tar:
        tar.extractall(tmp_path, filter="data")
    [pilot] = (Finished(folder) for folder in tmp_path.glob("*/drafter_pilot/*/1"))
    config = StudyConfig.model_validate(pilot.manifest.config)
    sources = Sources(
        name="DG-002",
        study=config.study,
        decoding=config.decoding,
        overrides=[],
        stages={},
        jobs={"drafter_pilot": pilot},
        faults=[],
        retained=[],
        bootstrap=Bootstrap(0.95, 50, 0),
        include_private=False,
    )
    table = next(block for block in section.blocks(sources) if isinstance(block, Table))

    def ranked(name, column):
        rows = pilot.frame(name).query("stratum == '(all strata)' and subset == 'all'")
        return [arm for arm in rows.sort_values(column)["arm"][::-1] if arm.startswith("pilot_")]

    by_gain = ranked("gains", "gain")
    assert by_gain != ranked("arms", "speedup")
    assert [cells[0] for cells in table.rows[: len(by_gain)]] == by_gain
