import importlib
from pathlib import Path

import pytest

from draftgate.errors import ConfigError
from draftgate.evidence.source import source_hashes

CODE = '''"""About."""
from typing import TYPE_CHECKING

import numpy

from . import helper

if TYPE_CHECKING:
    from own import only_types

KERNEL = "kernel.c"


class Drafter:
    """About."""

    def propose(self, limit=1):
        """About."""
        import neighbour

        return [limit - 2]  # A remark.
'''
FILES = {
    "own/__init__.py": "",
    "own/drafter.py": CODE,
    "own/helper.py": "import draftgate\ndraftgate.PromptLookup\n",
    "own/only_types.py": "",
    "own/unused.py": "",
    "own/kernel.c": 'int a = 1; // A remark.\nchar *b = "// text";\n',
    "neighbour.py": "import own.drafter\n",
}


@pytest.fixture(autouse=True)
def _own_code(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    Path("own").mkdir()
    for name, text in FILES.items():
        Path(name).write_text(text)
    importlib.invalidate_caches()


def hashes():
    return source_hashes(["own.drafter.Drafter"])


def test_the_digest_follows_every_import_that_can_run_and_no_other():
    found = hashes().keys()
    assert {"own", "own.drafter", "own.helper", "own/kernel.c", "neighbour"} <= found
    assert "draftgate.drafters.lookup" in found
    assert not found & {"own.only_types", "own.unused", "numpy", "typing", "draftgate.cli"}


@pytest.mark.parametrize(
    ("name", "old", "new", "counts"),
    [
        ("own/drafter.py", "About.", "Reworded.", False),
        ("own/drafter.py", '        """About."""\n', "", False),
        ("own/drafter.py", "[limit - 2]  # A remark.", "[\n(limit-2),\n]", False),
        ("own/drafter.py", "import only_types", "import unused", False),
        ("own/drafter.py", "limit - 2", "2 - limit", True),
        ("own/drafter.py", "limit - 2", "limit + 2", True),
        ("own/drafter.py", "limit=1", "limit=1.0", True),
        ("own/drafter.py", "limit=1", "limit=True", True),
        ("own/drafter.py", "limit=1", "limit='1'", True),
        ("own/drafter.py", "limit=1", "*, limit=1", True),
        ("own/kernel.c", "// A remark.", "/* Other\nwords. */", False),
        ("own/kernel.c", "// text", "// other", True),
        ("neighbour.py", "\n", "\nWIDTH = 2\n", True),
    ],
)
def test_code_counts_and_its_wording_does_not(name, old, new, counts):
    before = hashes()
    assert old in FILES[name]
    Path(name).write_text(FILES[name].replace(old, new))
    assert (hashes() != before) == counts


def test_a_torn_or_unwritable_cache_changes_no_hash(monkeypatch):
    before, notes = hashes(), list(Path("cache").glob("draftgate/parsed/*"))
    assert notes
    for note in notes:
        note.write_text(note.read_text()[:40])
    assert hashes() == before
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("neighbour.py").absolute()))
    assert hashes() == before


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("nowhere.Drafter", "no Python module was found for nowhere.Drafter"),
        ("own.draftr.Drafter", "own has no draftr"),
        ("own.drafter.Draftr", "own.drafter has no Draftr"),
    ],
)
def test_a_class_that_is_not_there_is_refused_by_name(name, said):
    with pytest.raises(ConfigError, match=said):
        source_hashes([name])


def test_a_syntax_error_names_its_file():
    Path("own/helper.py").write_text("def")
    with pytest.raises(ConfigError, match=r"helper\.py is not valid Python"):
        hashes()
