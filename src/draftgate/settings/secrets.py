"""Keep credentials out of the config, which is recorded. They reach jobs by the environment."""

import os
import re
from urllib.parse import unquote

from draftgate.errors import ConfigError
from draftgate.evidence.hashing import digest

MASK = "***"
_VALUE = r"""(?:'[^']*'|"[^"]*"|[^\s'"\\]+)"""
_NAMED = r"(?:(?:hf|auth|access)[-_]token|password)"
_VARIABLE = r"[A-Z0-9_]*(?:KEY|TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?|_PASS(?==\S{6}))"
_THEN = r"""['"]?(?:[=,]|[\s\\]+)"""
_SEVERAL = rf"""{_VALUE}(?:[\s\\]+(?![-'"]?-){_VALUE})*"""  # As vLLM takes its API keys.
# In each, the second group is secret.
_SECRETS = [
    re.compile(r"(://)(\S+)(?=@)"),
    re.compile(rf"(--(?:[a-z]+[-_])*api[-_]key{_THEN})({_SEVERAL})"),
    re.compile(rf"((?:--(?:[a-z]+[-_])*{_NAMED}|(?<!\S)-hft){_THEN})({_VALUE})"),
    re.compile(rf"(\b{_VARIABLE}=)({_VALUE})"),
    re.compile(rf"((?<![\w.-])(?:[a-z]+_)*(?:api_key|{_NAMED})=)({_VALUE})"),
    re.compile(r"""(Authorization['"=: ]+(?:Bearer|Basic)(?: |%20))([^\s,'"]+)""", re.IGNORECASE),
    re.compile(r"""([?&]\w*(?:key|token|signature)=)([^\s&'"]+)""", re.IGNORECASE),
]


def masked(text: str) -> str:
    for pattern in _SECRETS:
        text = pattern.sub(rf"\1{MASK}", text)
    return text


def withhold(text: str) -> str:
    """`text` with its credentials masked. `restored` undoes it, here and in child processes."""
    if (public := masked(text)) != text:
        os.environ[_variable(public)] = text
    return public


def restored(public: str) -> str:
    if MASK in secrets_in(public) and _variable(public) not in os.environ:
        raise ConfigError(
            f"the credentials in `{public}` did not reach this process; give them again in place "
            f"of {MASK}, or put the key in the variable that server.api_key_env names"
        )
    return os.environ.get(_variable(public), public)


def secrets_in(text: str) -> set[str]:
    groups = [match[2] for pattern in _SECRETS for match in pattern.finditer(text)]
    found = {value.strip("'\"") for group in groups for value in re.findall(_VALUE, group)}
    found |= {match[2].partition(":")[2] for match in _SECRETS[0].finditer(text)}  # A password.
    return {spelling for secret in found for spelling in (secret, unquote(secret))} - {""}


def _variable(public: str) -> str:
    return f"DRAFTGATE_WITHHELD_{digest(public)[:16]}"
