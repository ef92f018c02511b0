"""The pilot's section, on a published study."""

import tarfile

from support.reported import sources_of

from draftgate.evidence.view import Finished
from draftgate.pilot import section
from draftgate.report import plots
from draftgate.report.blocks import Drawing, Table
from draftgate.settings.project import PROJECT


def test_trained_drafters_rank_by_paired_gain_where_their_speed_ups_would_not(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(plots, "svg", lambda *_: Drawing(b"", b""))
    with tarfile.open(PROJECT / "docs" / "studies" / "DG-002.tar.xz") as tar:
        tar.extractall(tmp_path, filter="data")
    [pilot] = (Finished(folder) for folder in tmp_path.glob("*/drafter_pilot/*/1"))
    sources = sources_of({"drafter_pilot": pilot}, pilot.manifest.config, "DG-002")
    table = next(block for block in section.blocks(sources) if isinstance(block, Table))

    def ranked(name, column):
        rows = pilot.frame(name).query("stratum == '(all strata)' and subset == 'all'")
        return [arm for arm in rows.sort_values(column)["arm"][::-1] if arm.startswith("pilot_")]

    by_gain = ranked("gains", "gain")
    assert by_gain != ranked("arms", "speedup")
    assert [cells[0] for cells in table.rows[: len(by_gain)]] == by_gain
