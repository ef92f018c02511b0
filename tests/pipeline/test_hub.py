import os
import subprocess
import sys

import huggingface_hub
import pytest

from draftgate.errors import InputError
from draftgate.study.inputs import model_input
from draftgate.targets.sources import local_folder


def test_an_unpinned_revision_is_resolved_once_and_recorded(tmp_path, monkeypatch):
    commits = iter(["a" * 40, "b" * 40])

    def download(model, file, revision):
        return f"snapshots/{revision if len(revision or '') == 40 else next(commits)}/{file}"

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    first, second = (model_input("checkpoint", "org/model", None, tmp_path) for _ in range(2))
    assert first.revision == second.revision == "a" * 40
    assert "a" * 40 in (tmp_path / "revisions.json").read_text()
    assert model_input("checkpoint", "org/model", "v2", tmp_path).digest != first.digest


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        ("GatedRepoError", "it is gated"),
        ("RepositoryNotFoundError", "no such model"),
        ("RevisionNotFoundError", "no such revision"),
        ("LocalEntryNotFoundError", "cannot be reached"),
    ],
)
def test_a_model_that_the_hub_does_not_serve_gives_one_line(monkeypatch, kind, words):
    def download(*arguments, **options):
        error = getattr(huggingface_hub.errors, kind)
        raise error.__new__(error)  # Without the HTTP response that its constructor wants.

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    with pytest.raises(InputError, match=words) as refusal:
        local_folder("org/model")
    assert "\n" not in str(refusal.value)


def test_the_hub_s_telemetry_is_off():
    code = "import draftgate, huggingface_hub.constants as c; assert c.HF_HUB_DISABLE_TELEMETRY"
    clean = {name: value for name, value in os.environ.items() if "TELEMETRY" not in name}
    assert subprocess.run([sys.executable, "-c", code], env=clean).returncode == 0
