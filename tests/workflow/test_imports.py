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


# A package may import only from those in earlier groups.
LAYERS = [
    {"errors"},
    {"host", "targets", "workloads"},
    {"decoding", "evidence"},
    {"ncm", "settings"},
    {"drafters", "stats", "backends"},
    {"training", "measure"},
    {"study"},
    {"subjects"},
    {"pilot", "prefix_cache", "bench"},
    {"report"},
    {"tracking"},
    {"pipeline"},
    {"commands"},
    {"cli"},
]


def package_of(module):
    """A feature keeps its section of the report beside its jobs."""
    return "report" if module.endswith(".section") else [*module.split("."), ""][1]


def test_imports_point_one_way():
    layer = {package: at for at, group in enumerate(LAYERS) for package in group}
    assert set(layer) == set(map(package_of, FILES)) - {""}
    edges = {
        (package_of(module), package_of(name))
        for module, path in FILES.items()
        for name in imports_of(path) & FILES.keys()
    }
    assert {(a, b) for a, b in edges if a and b and a != b and layer[a] <= layer[b]} == set()


def test_the_statistics_need_no_torch_even_indirectly():
    own = [module for module in FILES if package_of(module) == "stats"]
    reached = Sources().hashes(own).keys() & FILES.keys()
    assert {module for module in reached if "torch" in imports_of(FILES[module])} == set()
