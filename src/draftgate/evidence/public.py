"""What the report, MLflow and a bundle may say of an error: draftgate's own words, and no more."""

import os
import re
from collections.abc import Iterator

from draftgate.errors import DraftgateError, InputError, ServerError, kind_and_place, worded_here
from draftgate.evidence.notes import DISK_FULL, is_disk_full, one_line

WITHHELD = "its text is private: see the job's log"
PUBLIC_OUTPUT = "DRAFTGATE_PUBLIC_OUTPUT"  # Set for jobs whose output goes to a CI log.
_QUOTED = re.compile(r"""(?<!\w)(['"])(?:\\.|(?!\1)[^\\])+\1""")
_WORD = re.compile(r"\w+(?:[/.-]\w+)*")  # A path is one word.
_RUN = 3  # Words in a row. Two messages may share fewer by chance.


def is_output_public() -> bool:
    return PUBLIC_OUTPUT in os.environ


def printable_line(error: BaseException) -> str:
    quotes_nothing = isinstance(error, ServerError) and error.saw_no_request
    return public_line(error) if is_output_public() and not quotes_nothing else one_line(error)


def public_line(error: BaseException) -> str:
    """A refusal loses what it quotes from an input, or from an error that led to it."""
    if is_disk_full(error):
        return DISK_FULL.format("")
    if not (isinstance(error, DraftgateError) and worded_here(error)):
        return f"{kind_and_place(error)}; {WITHHELD}"
    line, causes = str(error), list(_with_causes(error))
    for one in causes:
        if isinstance(one, ServerError) and worded_here(one):
            line = line.replace(str(one), one.cause).replace(" ".join(str(one).split()), one.cause)
    cuts = [(at, one) for one in causes if not worded_here(one) for at in _quotations(line, one)]
    if cuts:
        at, quoted = min(cuts, key=lambda cut: cut[0])
        # A quote that the cut left open would escape the mask below.
        at = next((one.start() for one in _QUOTED.finditer(line) if at in range(*one.span())), at)
        line = line[:at].rstrip("'\"([") + f"[{type(quoted).__name__}; {WITHHELD}]"
    quotes_input = any(isinstance(one, InputError) for one in causes)
    return _QUOTED.sub("'…'", line) if quotes_input else line


def _with_causes(error: BaseException) -> Iterator[BaseException]:
    """Outermost first. `raise ... from None` hides a context from tracebacks, but keeps it."""
    chain = [error]
    for one in chain:
        yield one
        for cause in (one.__cause__, one.__context__):
            if cause is not None and all(cause is not known for known in chain):
                chain.append(cause)


def _quotations(line: str, error: BaseException) -> Iterator[int]:
    """The places where `line` quotes the error, however that was clipped or spaced."""
    found = list(_WORD.finditer(line))
    words = [match[0] for match in found]
    texts = [str(error), repr(error), *(one for one in error.args if isinstance(one, str))]
    for part in {part for text in texts for part in (text, *text.splitlines())}:
        if theirs := _WORD.findall(part):
            size = min(_RUN, len(theirs))
            runs = {tuple(theirs[at : at + size]) for at in range(len(theirs) - size + 1)}
            for at, match in enumerate(found):
                if tuple(words[at : at + size]) in runs:
                    yield match.start()
