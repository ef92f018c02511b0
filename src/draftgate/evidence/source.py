"""The source digest: a hash of each module that a job can import, found without running any."""

import functools
import hashlib
import importlib.machinery
import importlib.metadata
import importlib.util
import re
import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path

import draftgate
from draftgate.errors import ConfigError
from draftgate.evidence.parsing import parse

_C_COMMENT = re.compile(r'("(?:\\.|[^"\\])*")|//[^\n]*|/\*.*?\*/', re.DOTALL)


def source_hashes(names: Iterable[str]) -> dict[str, str]:
    return Sources().hashes(names)


def is_ours(name: str) -> bool:
    """Of a dotted name, or of a name in a digest."""
    return re.split("[./]", name)[0] == "draftgate"


def is_installed(path: Path) -> bool:
    in_library = bool({"site-packages", "dist-packages"} & set(path.parts))
    return in_library or path.is_relative_to(sysconfig.get_path("stdlib"))


def distributions(names: Iterable[str]) -> set[str]:
    """Those that provide these dotted names, where they are installed."""
    tops = {name.partition(".")[0] for name in names if not is_ours(name)}
    installed = [top for top in tops if any(map(is_installed, _roots(top)))]
    return {name for top in installed for name in _providers().get(top, ())}


_providers = functools.cache(importlib.metadata.packages_distributions)  # It reads every record.


class Sources:
    """A view of one moment: each file is read once, however many jobs import it."""

    def __init__(self) -> None:
        self._roots = functools.cache(_roots)
        self._locate = functools.cache(self._find)
        self._read = functools.cache(self._open)
        self._is_library = functools.cache(self._installed)
        self.files: set[Path] = set()  # Those that it has hashed.

    def hashes(self, names: Iterable[str]) -> dict[str, str]:
        """Hashes of these dotted names' modules, what they import, and the files beside them that
        they name. Imports are followed within their packages and into code that is not installed;
        installed libraries count by version instead. Comments and docstrings do not count.
        """
        names = list(names)
        for name in names:
            self._refuse_unknown(name)
        packages = {"draftgate", *(name.partition(".")[0] for name in names)}
        seen = {module for name in names for module in _with_parents(_home(name))}
        queue, hashes = list(seen), dict[str, str]()
        while queue:
            module = queue.pop()
            top = module.partition(".")[0]
            if (top in packages or not self._is_library(top)) and self._locate(module):
                own, imported = self._read(module)
                hashes |= own
                queue += imported - seen
                seen |= imported
        return dict(sorted(hashes.items()))

    def own_module(self, name: str) -> str | None:
        """The module that a dotted name lies in, if that is draftgate's or is not installed."""
        top = name.partition(".")[0]
        if not all(map(str.isidentifier, name.split("."))):
            return None
        if top != "draftgate" and self._is_library(top):
            return None
        return next(filter(self._locate, reversed(_with_parents(_home(name)))), None)

    def libraries(self, names: Iterable[str]) -> set[str]:
        """The installed distributions that the user's code among these names imports itself."""
        theirs = [name for name in names if not is_ours(name)]
        modules = [one for one in self.hashes(theirs) if "/" not in one and not is_ours(one)]
        return distributions(name for module in modules for name in self._read(module)[1])

    def _refuse_unknown(self, name: str) -> None:
        found = [(one, path) for one in _with_parents(name) if (path := self._locate(one))]
        if not found:
            raise ConfigError(f"no Python module was found for {name}; is it on PYTHONPATH?")
        module, path = found[-1]
        member = name.removeprefix(module).removeprefix(".").partition(".")[0]
        if member and not re.search(
            rf"\b{member}\b|import \*|__getattr__".encode(), path.read_bytes()
        ):
            raise ConfigError(f"{name} was not found: {module} has no {member}")

    def _find(self, module: str) -> Path | None:
        parent, _, name = module.rpartition(".")
        if parent and (above := self._locate(parent)) and above.name != "__init__.py":
            return None  # An attribute of a module.
        top, *rest = module.split(".")
        for root in self._roots(top):
            base = root.joinpath(*rest)
            for path in (base / "__init__.py", base.with_name(f"{name}.py")):
                if path.is_file():
                    return path
        return None

    def _installed(self, top: str) -> bool:
        return all(map(is_installed, self._roots(top)))

    def _open(self, module: str) -> tuple[dict[str, str], set[str]]:
        """The hashes of a module and its assets, and the names that may be modules it imports."""
        path = self._locate(module) or Path()
        package = module if path.name == "__init__.py" else module.rpartition(".")[0]
        try:
            parsed = parse(path.read_bytes(), package)
        except (SyntaxError, ImportError, ValueError) as error:
            raise ConfigError(f"{path} is not valid Python: {error}") from error
        assets = [asset for name in parsed.named if (asset := path.with_name(name)).is_file()]
        self.files |= {path, *assets}
        hashes = {f"{package}/{asset.name}": _asset_hash(asset) for asset in assets}
        imported = {one for name in parsed.imported for one in _with_parents(_home(name))}
        return {module: parsed.code_hash, **hashes}, imported


def _home(name: str) -> str:
    """`draftgate.generate` is imported lazily, from a module that only the package can name."""
    top, _, rest = name.partition(".")
    home = draftgate._HOMES.get(rest.partition(".")[0]) if top == "draftgate" else None
    return f"draftgate.{home}" if home else name


def _with_parents(name: str) -> list[str]:
    parts = name.split(".")
    return [".".join(parts[:count]) for count in range(1, len(parts) + 1)]


def _roots(top: str) -> tuple[Path, ...]:
    """Where a top-level name lives, without a suffix. Jobs look in the working folder first."""
    if not top.isidentifier() or top in sys.stdlib_module_names or top == "__main__":
        return ()
    here = [] if top == "draftgate" else [str(Path.cwd())]
    spec = importlib.machinery.PathFinder.find_spec(top, here)
    if spec is None or spec.origin is None:
        spec = importlib.util.find_spec(top) or spec
    if spec is None:
        return ()
    if spec.submodule_search_locations:
        return tuple(map(Path, spec.submodule_search_locations))
    return (Path(spec.origin).with_suffix(""),) if spec.origin else ()


def _asset_hash(path: Path) -> str:
    content = path.read_bytes()
    if path.suffix in {".c", ".h"}:
        lines = _C_COMMENT.sub(lambda match: match[1] or " ", content.decode()).splitlines()
        content = "\n".join(" ".join(line.split()) for line in lines if line.strip()).encode()
    return hashlib.sha256(content).hexdigest()
