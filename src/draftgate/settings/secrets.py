"""Keep credentials out of the config, which is recorded. They reach jobs by the environment."""

import os
import re
from urllib.parse import unquote

from draftgate.errors import ConfigError
from draftgate.evidence.hashing import digest

MASK = "***"
_VALUE = r"""('[^']*'|"[^"]*"|[^\s'"]+)"""
_SECRETS = [
    re.compile(r"(://)([^/\s]+)(?=@)"),
    re.compile(rf"((?:--(?:admin[-_])?api[-_]key|--hf[-_]token|(?<!\S)-hft)(?:=|\s+)){_VALUE}"),
    re.compile(rf"(\b[A-Z0-9_]*(?:KEY|TOKEN|SECRET|PASSWORD)=){_VALUE}"),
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
    found = {match[2].strip("'\"") for pattern in _SECRETS for match in pattern.finditer(text)}
    found |= {
        password for match in _SECRETS[0].finditer(text) for password in match[2].split(":")[1:]
    }
    return {spelling for secret in found for spelling in (secret, unquote(secret))} - {""}


def _variable(public: str) -> str:
    return f"DRAFTGATE_WITHHELD_{digest(public)[:16]}"
