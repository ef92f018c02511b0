"""What one module's text holds: a hash of its code, what it imports, and the files it names."""

import ast
import contextlib
import functools
import hashlib
import importlib.util
import json
import re
import sys
from dataclasses import astuple, dataclass
from pathlib import Path

from draftgate.evidence.hashing import cache_folder

_ASSET = re.compile(r"[\w.-]+\.(c|h|css|j2|json|txt|yaml)")
_MODULE = re.compile(r"draftgate(\.\w+)+")
_DOCUMENTED = {ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef}


@dataclass(frozen=True, slots=True)
class Parsed:
    code_hash: str
    imported: list[str]  # Dotted names, which may end in an attribute.
    named: list[str]  # Files that may lie beside it.


def parse(code: bytes, package: str) -> Parsed:
    """Remembered on disk by content, as parsing a whole package takes longer than all planning."""
    name = hashlib.sha256(b"\0".join([_parser_identity(), package.encode(), code])).hexdigest()
    note = cache_folder() / "parsed" / name
    with contextlib.suppress(OSError, ValueError, TypeError):  # A torn note is no valid JSON.
        return Parsed(*json.loads(note.read_bytes()))
    parsed = _parse(code, package)
    with contextlib.suppress(OSError):
        note.parent.mkdir(parents=True, exist_ok=True)
        note.write_text(json.dumps(astuple(parsed)))
    return parsed


@functools.cache
def _parser_identity() -> bytes:
    return hashlib.sha256(Path(__file__).read_bytes() + sys.version.encode()).digest()


def _parse(code: bytes, package: str) -> Parsed:
    """One walk writes the tree in prefix order, without docstrings and type-only imports."""
    words: list[str] = []
    imported: set[str] = set()
    named: set[str] = set()
    stack: list[object] = [ast.parse(code)]
    while stack:
        node = stack.pop()
        if isinstance(node, list):
            words.append(f"[{len(node)}")
            stack += node
        elif not isinstance(node, ast.AST):
            words.append(hex(node) if type(node) is int else ascii(node))
        else:
            words.append(type(node).__name__)
            _prune(node)
            match node:
                case ast.Import(names):
                    imported.update(alias.name for alias in names)
                case ast.ImportFrom(module, names, level):
                    base = importlib.util.resolve_name("." * level + (module or ""), package)
                    imported.update(f"{base}.{alias.name}" for alias in names)
                case ast.Attribute(ast.Name("draftgate"), attribute):
                    imported.add(f"draftgate.{attribute}")
                case ast.Call(
                    ast.Name("import_module" | "__import__") | ast.Attribute(_, "import_module")
                ):
                    imported.update(_imported_by(node, package))
                case ast.Constant(str(text)) if _MODULE.fullmatch(text):  # For importlib.
                    imported.add(text)
                case ast.Constant(str(text)) if _ASSET.fullmatch(text):
                    named.add(text)
            stack += [getattr(node, field, None) for field in node._fields]
    code_hash = hashlib.sha256("\n".join(words).encode()).hexdigest()
    return Parsed(code_hash, sorted(imported), sorted(named))


def _imported_by(call: ast.Call, package: str) -> list[str]:
    """The module of an `import_module`, if its name is written out."""
    given = dict(zip(("name", "package"), call.args, strict=False))
    given |= {str(keyword.arg): keyword.value for keyword in call.keywords}
    texts = {key: one.value for key, one in given.items() if isinstance(one, ast.Constant)}
    if isinstance(name := texts.get("name"), str):
        with contextlib.suppress(ImportError):
            return [importlib.util.resolve_name(name, str(texts.get("package") or package))]
    return []


def _prune(node: ast.AST) -> None:
    if type(node) in _DOCUMENTED and ast.get_docstring(node, clean=False) is not None:  # type: ignore[arg-type]
        del node.body[0]  # type: ignore[attr-defined]
    elif isinstance(node, ast.If) and getattr(node.test, "id", "") == "TYPE_CHECKING":
        node.body = []
