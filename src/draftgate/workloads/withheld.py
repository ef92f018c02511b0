"""Records that hold no whole request, or none that reached a model. They are always skipped."""

import re

from draftgate.workloads.chats import NoRequestError

REDACTED, SHORTENED = "a text that the log redacted", "a text that the log shortened"
NO_BODY, NO_TEXT = "a body that the log left out", "a request for no text, such as an embedding"
NO_CALL, CACHED = "no call of a model", "an answer from the gateway's own cache"
OTHER_CALL = "a call of an API that is not read"
TWICE = "a request that was logged twice"
NO_TRAFFIC = (NO_CALL, CACHED, TWICE)  # The server had no work with these.
_MARKS = {
    **dict.fromkeys(("redacted by litellm. ", "<fully masked due"), REDACTED),
    **dict.fromkeys(("litellm_truncated", "truncated by litellm", "@@@langfuseMedia"), SHORTENED),
    **dict.fromkeys(("[base64_data truncated", "[TRUNCATED: Field exceeded"), SHORTENED),
    "<truncated due to size": SHORTENED,
}
_IN_ITS_PLACE = re.compile(
    r"\s*([\[<*]+(?i:redacted|masked|hidden|filtered)[\]>*]+|REDACTED|\*{3,}|redacted-by-litellm)\s*"
)


class WithheldError(NoRequestError):
    def __init__(self, cause: str, advice: str = "") -> None:
        super().__init__(cause, f"the record has {cause}. {advice}".strip())


def refuse_placeholders(text: str) -> None:
    """What a logger leaves where it took something out. A name that is masked in a text is fine."""
    if "litellm" in text or "trunc" in text or "@@@" in text or "[TRUNC" in text or "<full" in text:
        for mark, cause in _MARKS.items():
            if mark in text:
                raise WithheldError(cause, "Have the logger keep whole requests.")
    if len(text) < 24 and _IN_ITS_PLACE.fullmatch(text):
        raise WithheldError(REDACTED, "Have the logger keep whole requests.")
