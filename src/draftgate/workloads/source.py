"""From a file to its bytes and text, a piece at a time."""

import codecs
import json
import os
import re
import string
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bs4 import UnicodeDammit
from xopen import xopen

from draftgate.errors import ConfigError, InputError
from draftgate.workloads import files

MAX_HELD_BYTES = 1 << 30  # Of what is read whole, and not as a stream.
MAX_RECORD_CHARS = 1 << 24
MAX_NESTING = 64
PIECE_BYTES = 1 << 22

WINDOWS = "cp1252"
_NOT_WINDOWS = re.compile(  # It decodes nearly any bytes, so these are signs of something else:
    rb"[^\0-\xbf\xd7\xf7]{5}"  # a word in another alphabet,
    rb"|\xc3[\xa0-\xba\xbc]|\xe2\x80[\x90-\xa6]"  # UTF-8 that is damaged,
    rb"|[a-z][\xb3\xb9\xbf][a-z]"  # a Polish letter,
    rb"|[\xf0\xfd\xfe]"  # or an Icelandic one, which may as well be Turkish, Czech or Baltic.
)
_NAME_IT = "Save it as UTF-8 or, for a file of prompts, name its encoding with workload.encoding."


@dataclass(slots=True)
class Row:
    """One record of a file, before its fields are given a meaning."""

    place: str  # "line 3", or "row 3" where a format has no lines
    values: dict[str, Any]
    size: int = 0  # Roughly, in characters.


class Allowance:
    """The bytes that may still be unpacked from the files of one path."""

    def __init__(self, path: Path, limit: int) -> None:
        self._path, self._limit, self._used = path, limit, 0

    def use(self, size_bytes: int) -> None:
        self.require(size_bytes)
        self._used += size_bytes

    def require(self, size_bytes: int) -> None:
        if self._used + size_bytes > self._limit:
            raise files.too_large(self._path, self._limit)


def refusal(path: Path | str, place: str, cause: str) -> InputError:
    return InputError(f"{path}, {place}: {cause}")


def record_too_long() -> str:
    return f"the record is longer than the limit of {MAX_RECORD_CHARS:,} characters."


def pieces(path: Path, allowance: Allowance) -> Iterator[bytes]:
    """The file's content, unpacked if it is packed, whatever its name."""
    try:
        allowance.require(path.stat().st_size)
        # By its descriptor it has no name, which the library would trust over the content.
        with (
            os.fdopen(os.open(path, os.O_RDONLY), "rb") as file,
            xopen(file, "rb", threads=0) as plain,
        ):
            while piece := plain.read(PIECE_BYTES):
                allowance.use(len(piece))
                yield piece
    except InputError:
        raise
    except Exception as error:  # Each codec has errors of its own.
        if isinstance(error, OSError) and error.errno:
            raise files.unreadable(path, error) from None
        raise InputError(f"{path}: the packed data is damaged or cut short ({error}).") from None


def encoding_of(path: Path, start: bytes) -> str:
    """The first that can decode the file's start: the Unicode one, and then Windows-1252."""
    end = len(start)
    while len(start) == PIECE_BYTES and end and start[end - 1] > 0x7F:
        end -= 4  # Not inside a character.
    tried = [json.detect_encoding(start), WINDOWS]
    found = UnicodeDammit(start[:end] or b" ", known_definite_encodings=tried).original_encoding
    if found not in tried or (found == WINDOWS and _NOT_WINDOWS.search(start)):
        raise InputError(f"{path} is not Unicode, and may not be Windows-1252. {_NAME_IT}")
    return str(found)


def texts(path: Path, content: Iterable[bytes], encoding: str) -> Iterator[str]:
    """With every line ending as a line feed."""
    held, line = "", 1
    try:
        for piece in codecs.iterdecode(content, encoding):
            # White space waits for the next piece, where a line ending may go on.
            text = (held + piece).rstrip(string.whitespace + "\x1a")
            if len(held := (held + piece)[len(text) :]) > MAX_RECORD_CHARS:
                raise refusal(path, f"line {line}", record_too_long())
            text = _tidied(text.lstrip("\ufeff") if line == 1 else text)
            if (nul := text.find("\0")) >= 0:
                line += text.count("\n", 0, nul)
                raise refusal(path, f"line {line}", "a NUL byte: the file is binary or damaged.")
            line += text.count("\n")
            if text:
                yield text
    except LookupError:
        raise ConfigError(f"workload.encoding: there is no encoding {encoding!r}") from None
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):
            line += held.count("\n") + error.object.count(b"\n", 0, error.start)
        raise refusal(path, f"line {line}", f"the text is not {encoding}. {_NAME_IT}") from None
    yield _tidied(held.removesuffix("\x1a"))


def lines(path: Path, text: Iterable[str]) -> Iterator[str]:
    """Unlike `splitlines`, it leaves form feeds and U+2028 inside their line."""
    rest, count = "", 0
    for piece in text:
        *whole, rest = (rest + piece).split("\n")
        yield from (line + "\n" for line in whole)
        count += len(whole)
        if len(rest) > MAX_RECORD_CHARS:
            raise refusal(path, f"line {count + 1}", record_too_long())
    if rest:
        yield rest


def read_text(path: Path) -> str:
    content = list(pieces(path, Allowance(path, MAX_HELD_BYTES))) or [b""]
    return "".join(texts(path, content, encoding_of(path, content[0])))


def _tidied(text: str) -> str:
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return text.replace("\n\ufeff", "\n")  # Joining files leaves a byte-order mark on each part.
