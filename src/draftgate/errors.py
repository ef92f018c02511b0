"""Every refusal that draftgate makes, and how to tell its own errors from those of other code."""

import opcode
from pathlib import Path
from types import TracebackType


class DraftgateError(Exception):
    """Base of every refusal. The message is one that a user can act on."""


class ConfigError(DraftgateError):
    """A setting or an argument is unknown or has a bad value."""


class InputError(DraftgateError):
    """A prompt file, checkpoint or other input cannot be read as it is."""


class UnsupportedError(DraftgateError):
    """The model or mode cannot be decoded exactly, so it is not decoded at all."""


class EvidenceError(DraftgateError):
    """Evidence is missing, failed, stale or changed since it was written."""


class TimeLimitError(DraftgateError):
    """Training reached its hard time limit."""


class ServerError(DraftgateError):
    """A server did not start or answer. Only `cause` is public: its own words may quote prompts."""

    saw_no_request = False  # It failed at its first start, so its words quote none.

    def __init__(self, cause: str, detail: str = "") -> None:
        super().__init__("\n".join(filter(None, [cause, detail])))
        self.cause = cause


class UnreachedError(ServerError):
    """Nothing answered at a server's address."""


class TurnedAwayError(ServerError):
    """A server that works had no room for a request."""


def refuse_lfs_pointer(path: Path, start: bytes) -> None:
    """`start` is the first of the file's bytes."""
    if start.startswith(b"version https://git-lfs."):
        raise InputError(f"{path} is a Git LFS pointer, and not the file itself; run git lfs pull")


def worded_here(error: BaseException) -> bool:
    """Whether draftgate wrote the message. Any other may quote a prompt, whatever its class."""
    if not (origin := _origin(error)):
        return isinstance(error, DraftgateError)
    frame = origin.tb_frame
    # Without a `raise`, a built-in or compiled function failed, in words of its own.
    raised = frame.f_code.co_code[origin.tb_lasti] == opcode.opmap["RAISE_VARARGS"]
    return raised and str(frame.f_globals.get("__package__")).partition(".")[0] == "draftgate"


def kind_and_place(error: BaseException) -> str:
    """What may be published of any error."""
    if not (origin := _origin(error)):
        return type(error).__name__
    code = origin.tb_frame.f_code
    place = f"{Path(code.co_filename).name}:{origin.tb_lineno}"
    return f"{type(error).__name__} in {code.co_name} ({place})"


def _origin(error: BaseException) -> TracebackType | None:
    origin = error.__traceback__
    while origin and origin.tb_next:
        origin = origin.tb_next
    return origin
