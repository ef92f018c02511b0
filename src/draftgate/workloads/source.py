"""From a file to its bytes and text: gzip, encodings and the limits on size."""

import codecs
import gzip
import re
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from draftgate.errors import InputError

MAX_FILE_BYTES = 1 << 30
MAX_RECORD_CHARS = 1 << 24
MAX_RECORDS = 2_000_000
MAX_NESTING = 64

_MARKS = {  # UTF-32's little-endian mark starts with UTF-16's, so it comes first.
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
# What other encodings look like when read as Windows-1252.
_NOT_WESTERN = re.compile(
    r"\ufffd"  # a byte that it doesn't define
    r"|[\xc2\xc3][\x80-\xbf\u0152-\u2122]|\xe2\u20ac"  # UTF-8 with a damaged byte elsewhere
    r"|[\xc0-\xff]{4}|[^\x00-\x7f]{6}"  # Cyrillic, Greek and East Asian code pages
    r"|[a-z][\xc0-\xd6\xd8-\xde\u0160\u017d\u201a\u0192\u02c6]"  # Mac and DOS accents
    r"|[a-z][\xa3\xb3\xb9\xbf\u0160\u0178][a-z]"  # Central European letters
)


@dataclass(frozen=True, slots=True)
class Row:
    """One record of a file, before its fields are given a meaning."""

    place: str  # "line 3", or "row 3" where a format has no lines
    values: dict[str, Any]


def refusal(path: Path, place: str, cause: str) -> InputError:
    return InputError(f"{path}, {place}: {cause}")


def too_large(path: Path) -> InputError:
    return InputError(
        f"{path} holds more than the limit of {MAX_FILE_BYTES:,} bytes, unpacked. Use a sample."
    )


def record_too_long() -> str:
    return f"the record is longer than the limit of {MAX_RECORD_CHARS:,} characters."


def read_bytes(path: Path) -> bytes:
    """The file's content, unpacked if it is gzip, whatever its name."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise too_large(path)
        with path.open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            chunks, size_bytes = [], 0
            while chunk := stream.read(1 << 20):
                chunks.append(chunk)
                size_bytes += len(chunk)
                if size_bytes > MAX_FILE_BYTES:
                    raise too_large(path)
            return b"".join(chunks)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path}: the gzip data is damaged or cut short ({error}).") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None


def decode(path: Path, data: bytes) -> str:
    """The text, with every line ending as a line feed."""
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{path} is a workbook or an archive. Save the prompts as CSV or JSONL.")
    declared = _declared_encoding(data)
    try:
        text = data.decode(declared or "utf-8")
    except UnicodeDecodeError as error:
        text = data.decode("cp1252", errors="replace")
        if declared or _NOT_WESTERN.search(text):
            before = data[: error.start].decode(declared or "utf-8", errors="replace")
            line = before.count("\n") + 1
            cause = f"byte 0x{data[error.start]:02x} is not valid {(declared or 'utf-8').upper()}"
            if not declared:
                cause += ", and the text doesn't read as Windows-1252 either"
            raise refusal(path, f"line {line}", f"{cause}. Save the file as UTF-8.") from None
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    # Joining files leaves a byte-order mark at the start of each part.
    text = text.lstrip("\ufeff").replace("\n\ufeff", "\n").removesuffix("\x1a")
    if (nul := text.find("\0")) >= 0:
        line = text.count("\n", 0, nul) + 1
        raise refusal(path, f"line {line}", "a NUL byte: the file is binary or damaged.")
    return text


def _declared_encoding(data: bytes) -> str | None:
    for mark, encoding in _MARKS.items():
        if data.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows by the zero half of each ASCII character.
    even, odd = data[0:512:2], data[1:512:2]
    for zeros, others, encoding in ((odd, even, "utf-16-le"), (even, odd, "utf-16-be")):
        if 2 * zeros.count(0) > len(zeros) and 10 * others.count(0) < len(others):
            return encoding
    return None
