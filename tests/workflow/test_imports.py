"""Imports point one way."""

from pathlib import Path

import pytest

import draftgate
from draftgate.evidence.parsing import parse
from draftgate.evidence.source import Sources

SOURCE = Path(draftgate.__file__).parents[1]
WORKFLOW_LIBRARIES = {
    *("filelock", "hydra", "matplotlib", "mlflow", "omegaconf", "pandas", "psutil", "pyarrow"),
    *("pydantic", "pydantic_core", "scipy", "snakemake", "tabulate"),
}


def module_of(path):
    return ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__")


def imports_of(path):
    package = ".".join(path.relative_to(SOURCE).parts[:-1])
    return parse(path.read_bytes(), package).imported


FILES = {module_of(path): path for path in (SOURCE / "draftgate").rglob("*.py")}


@pytest.mark.parametrize("package", ["decoding", "targets", "drafters", "ncm"])
def test_the_model_code_needs_no_workflow_library_even_indirectly(package):
    own = [module for module in FILES if module.startswith(f"draftgate.{package}.")]
    reached = Sources().hashes(own).keys() & FILES.keys()
    assert reached > set(own)
    pairs = {(module, name) for module in reached for name in imports_of(FILES[module])}
    assert {pair for pair in pairs if pair[1].partition(".")[0] in WORKFLOW_LIBRARIES} == set()


def test_nothing_imports_the_stages():
    importers = {
        module
        for module, path in FILES.items()
        if "from draftgate.stages" in (text := path.read_text())
        or "import draftgate.stages" in text
    }
    assert importers
    assert {module for module in importers if not module.startswith("draftgate.stages.")} == set()
