"""The source digest: a hash of each module that a job can import, found without running any."""

import ast
import functools
import hashlib
import importlib.machinery
import importlib.util
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path

import draftgate
from draftgate.errors import ConfigError

_ASSET = re.compile(r"[\w.-]+\.(c|h|css|j2|json|txt|yaml)")
_MODULE = re.compile(r"draftgate(\.\w+)+")
_C_COMMENT = re.compile(r'("(?:\\.|[^"\\])*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


def source_hashes(names: Iterable[str]) -> dict[str, str]:
    """Hashes of these dotted names' modules, what they import, and the files beside them that
    they name. Imports are followed within their packages and into code that is not installed;
    installed libraries count by version instead. Comments and docstrings do not count.
    """
    queue = list(names)
    for name in queue:
        if not any(_locate(module) for module in _with_parents(name)[:-1] or [name]):
            raise ConfigError(f"no Python module was found for {name}; is it on PYTHONPATH?")
    packages = {"draftgate", *(name.partition(".")[0] for name in queue)}
    hashes: dict[str, str] = {}
    while queue:
        for module in _with_parents(_home(queue.pop())):
            top = module.partition(".")[0]
            if module in hashes or (top not in packages and _is_library(top)):
                continue
            if (path := _locate(module)) is not None:
                hashes[module], imported, assets = _read(module, path)
                queue += imported
                package = module if path.name == "__init__.py" else module.rpartition(".")[0]
                hashes |= {f"{package}/{asset.name}": _asset_hash(asset) for asset in assets}
    return dict(sorted(hashes.items()))


def _home(name: str) -> str:
    """`draftgate.generate` is imported lazily, from a module that only the package can name."""
    top, _, rest = name.partition(".")
    home = draftgate._HOMES.get(rest.partition(".")[0]) if top == "draftgate" else None
    return f"draftgate.{home}" if home else name


def _with_parents(name: str) -> list[str]:
    parts = name.split(".")
    return [".".join(parts[:count]) for count in range(1, len(parts) + 1)]


@functools.cache
def _top_level(top: str, cwd: Path) -> tuple[Path, ...]:
    """Where a top-level name lives, without a suffix. Jobs look in the working folder first."""
    if not top.isidentifier() or top in sys.stdlib_module_names:
        return ()
    spec = None if top == "draftgate" else importlib.machinery.PathFinder.find_spec(top, [str(cwd)])
    if spec is None or spec.origin is None:
        spec = importlib.util.find_spec(top) or spec
    if spec is None:
        return ()
    if spec.submodule_search_locations:
        return tuple(map(Path, spec.submodule_search_locations))
    return (Path(spec.origin).with_suffix(""),) if spec.origin else ()


def _locate(module: str) -> Path | None:
    top, *rest = module.split(".")
    for root in _top_level(top, Path.cwd()):
        base = root.joinpath(*rest)
        for path in (base / "__init__.py", base.with_name(f"{base.name}.py")):
            if path.is_file():
                return path
    return None


def _is_library(top: str) -> bool:
    return all(
        {"site-packages", "dist-packages"} & set(root.parts)
        or root.is_relative_to(sysconfig.get_path("stdlib"))
        for root in _top_level(top, Path.cwd())
    )


def _read(module: str, path: Path) -> tuple[str, list[str], list[Path]]:
    package = module if path.name == "__init__.py" else module.rpartition(".")[0]
    try:
        code_hash, imported, named = _parse(path.read_bytes(), package)
    except (SyntaxError, ImportError) as error:
        raise ConfigError(f"{path} is not valid Python: {error}") from error
    return code_hash, imported, [path.with_name(n) for n in named if path.with_name(n).is_file()]


@functools.cache
def _parse(code: bytes, package: str) -> tuple[str, list[str], list[str]]:
    tree = ast.parse(code)
    imported: list[str] = []
    named: list[str] = []
    for node in _executed(tree):
        match node:
            case ast.Import(names):
                imported += [alias.name for alias in names]
            case ast.ImportFrom(module, names, level):
                base = importlib.util.resolve_name("." * level + (module or ""), package)
                imported += [f"{base}.{alias.name}" for alias in names]
            case ast.Attribute(ast.Name("draftgate"), attribute):
                imported.append(f"draftgate.{attribute}")
            case ast.Constant(str(text)) if _MODULE.fullmatch(text):  # For importlib.
                imported.append(text)
            case ast.Constant(str(text)) if _ASSET.fullmatch(text):
                named.append(text)
    return hashlib.sha256(ast.dump(tree).encode()).hexdigest(), imported, named


def _executed(tree: ast.AST) -> Iterator[ast.AST]:
    """Every node but those under `if TYPE_CHECKING`. Docstrings are removed on the way."""
    stack = [tree]
    while stack:
        node = stack.pop()
        if isinstance(node, _DOCUMENTED) and ast.get_docstring(node, clean=False) is not None:
            del node.body[0]
        if isinstance(node, ast.If) and getattr(node.test, "id", "") == "TYPE_CHECKING":
            stack += node.orelse
        else:
            stack += ast.iter_child_nodes(node)
        yield node


def _asset_hash(path: Path) -> str:
    content = path.read_bytes()
    if path.suffix in {".c", ".h"}:
        lines = _C_COMMENT.sub(lambda match: match[1] or " ", content.decode()).splitlines()
        content = "\n".join(" ".join(line.split()) for line in lines if line.strip()).encode()
    return hashlib.sha256(content).hexdigest()
