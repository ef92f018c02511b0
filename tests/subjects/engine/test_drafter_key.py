"""What a user's drafter puts in the key of the jobs that run it."""

import importlib
import importlib.metadata
from pathlib import Path

import pytest

from draftgate.errors import ConfigError
from draftgate.pipeline.plan import Plan

pytestmark = pytest.mark.slow

FILES = {
    "mine.py": "class Drafter: ...",
    "words.txt": "",
    "tables/deep/notes.md": "",
    "tables/.hidden": "",
    "data/unread.txt": "",
    "plugin.py": "",
    "package/__init__.py": "",
    "package/plugin.py": "class Part: ...",
}


@pytest.fixture(autouse=True)
def _own_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        write(name, text)


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)
    importlib.invalidate_caches()


def sweep(arguments=""):
    entry = ",".join(filter(None, ["_target_:mine.Drafter", arguments]))
    return Plan(["experiment=tiny", f"+drafters.mine={{{entry}}}"]).specs["draft_sweep"]


@pytest.mark.parametrize(
    ("arguments", "edited", "counts"),
    [
        ("vocabulary:words.txt", "words.txt", True),
        ("sources:[{weight:1,file:words.txt}]", "words.txt", True),
        ("files:[words.txt]", "words.txt", True),
        ("_files_:[words.txt]", "words.txt", True),
        ("path:tables", "tables/deep/notes.md", True),
        ("path:tables", "tables/deep/new.txt", True),
        ("corpus:./tables", "tables/deep/notes.md", True),
        ("corpus:tables,_files_:[tables]", "tables/deep/notes.md", True),
        ("helper:plugin", "plugin.py", True),
        ("part:{_target_:package.plugin.Part}", "package/plugin.py", True),
        ("path:tables", "tables/.hidden", False),
        ("mode:data", "data/unread.txt", False),
        ("log:words.txt,_not_files_:[words.txt]", "words.txt", False),
        ("a:results,b:'.',c:'./',d:'/',e:'results/',f:'~nobody_here'", "results/new", False),
        ("path:'.'", "results/new", False),
        (f"text:{'long' * 100}", "words.txt", False),
    ],
)
def test_a_file_counts_if_the_entry_names_it_and_a_mere_word_names_no_folder(
    arguments, edited, counts
):
    before = sweep(arguments).key
    write(edited, "class Part: WIDTH = 2")
    assert (sweep(arguments).key != before) == counts


@pytest.mark.parametrize(
    ("call", "edited"),
    [
        ("importlib.import_module('plugin')", "plugin.py"),
        ("import_module(name='package.plugin')", "package/plugin.py"),
        ("import_module('.plugin', 'package')", "package/plugin.py"),
        ("__import__('plugin')", "plugin.py"),
    ],
)
def test_a_module_that_is_imported_by_its_name_counts(call, edited):
    write("mine.py", f"class Drafter:\n    def __init__(self): {call}")
    before = sweep().key
    write(edited, "WIDTH = 2")
    assert sweep().key != before


def test_an_absolute_path_counts_by_its_content_alone(tmp_path):
    before = sweep(f"tables:['{tmp_path}/words.txt']")
    Path("words.txt").rename("moved.txt")
    assert sweep(f"tables:['{tmp_path}/moved.txt']").key == before.key


def test_a_link_that_leads_in_a_circle_is_followed_once():
    before = sweep("path:tables").key
    Path("tables/deep/up").symlink_to("..")
    assert sweep("path:tables").key == before


def test_the_libraries_that_a_drafter_imports_count_by_version():
    assert not {"PyYAML", "tabulate"} & sweep().ingredients.libraries.keys()
    write("plugin.py", "import json, not_installed\nfrom yaml import safe_load")
    write("mine.py", "import plugin\nclass Drafter: ...")
    found = sweep("show:{_target_:tabulate.tabulate}").ingredients
    assert found.libraries["PyYAML"] == importlib.metadata.version("PyYAML")
    assert ("tabulate" in found.libraries, "tabulate" in found.source) == (True, False)


@pytest.mark.parametrize(
    ("declared", "said"), [("absent", "no file or folder absent"), ("'.'", "the working folder")]
)
def test_a_declaration_that_cannot_be_kept_is_refused(declared, said):
    with pytest.raises(ConfigError, match=rf"drafters\.mine\._files_: .*{said}"):
        sweep(f"_files_:[{declared}]")
