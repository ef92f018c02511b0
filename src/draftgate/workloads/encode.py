"""From messages to the token ids that the target reads."""

from typing import Any

from jinja2 import TemplateError

from draftgate.errors import InputError
from draftgate.workloads.records import Messages


def encode(tokenizer: Any, messages: Messages) -> list[int]:
    """The chat template with its generation prompt or, without one, the texts in sequence.

    The ids start with one BOS if the template, the tokenizer or both put it there.
    """
    bos = tokenizer.bos_token_id
    if tokenizer.chat_template:
        ids = tokenizer.encode(_render(tokenizer, messages), add_special_tokens=False)
        if tokenizer.encode("a")[:1] == [bos]:
            ids = [bos, *ids]
    else:
        ids = tokenizer.encode("\n\n".join(message["content"] for message in messages))
    start = 0
    while ids[start : start + 2] == [bos, bos]:
        start += 1
    return ids[start:]


def _render(tokenizer: Any, messages: Messages) -> str:
    try:
        return tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    except (TemplateError, TypeError, ValueError) as error:
        roles = ", ".join(message["role"] for message in messages)
        raise InputError(
            f"The model's chat template rejects a prompt with the roles {roles}: {error}"
        ) from None
