"""One setting that a user gives, and how it is typed: KEY=VALUE, in Hydra's grammar."""

import re
from dataclasses import dataclass
from typing import Any, Self

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from draftgate.errors import ConfigError
from draftgate.settings.secrets import masked

# Free text, which Hydra's grammar would split at a comma or read as a number.
_TEXT_KEY = re.compile(
    r"\+*(.*\.)?(path|model|revision|results_dir|rights|id|machine|(logged_)?field|fields\..*"
    r"|command|flags|url|draft_model|directory|encoding|date|hypothesis)"
)
# The user names what is under these. Typed, a new name under the last three needs a plus.
_OPEN = ("server.arms.", "workload.template_arguments.", "subject.")
OWN_NAMES = (*_OPEN, "drafters.", "workload.fields.", "pilot.variants.")


@dataclass(frozen=True, slots=True)
class Setting:
    key: str
    value: Any  # For OmegaConf: in text, each `${` is escaped.
    word: str  # What gives this setting on a command line.

    @classmethod
    def typed(cls, word: str) -> Self:
        spelt, equals, text = word.partition("=")
        key = spelt.lstrip("+~")
        if not (equals or spelt.startswith("~")):
            raise ConfigError(f"a setting has the form KEY=VALUE, not {masked(word)!r}")
        listed = key == "server.draft_model" and text.startswith("[") and text.endswith("]")
        if is_text_key(key) and not (listed or _is_hydras(text)):
            return cls(key, _escaped(text), word)
        try:
            [override] = OverridesParser.create().parse_overrides([word])
        except HydraException:
            raise ConfigError(
                f"{masked(word)} cannot be parsed; quote a value that holds special characters"
            ) from None
        if override.is_sweep_override():
            raise ConfigError(
                f"{masked(word)} has several values: sweep them with `draftgate run --multirun`, "
                "or write a list as [1,2]"
            )
        return cls(key, override.value(), word)

    @classmethod
    def of(cls, key: str, value: Any) -> Self:
        """From plain data, in which all text is literal."""
        plus = "++" if key.startswith(OWN_NAMES) else ""
        text = as_text(value) if isinstance(value, str) and is_text_key(key) else _spelt(value)
        return cls(key, _escaped(value), f"{plus}{key}={text}")

    @property
    def adds(self) -> bool:
        return self.word.startswith("+") or self.key.startswith(_OPEN)

    @property
    def deletes(self) -> bool:
        return self.word.startswith("~")

    def replaces(self, earlier: "Setting") -> bool:
        """Whether the config is the same without the earlier one."""
        builds_on = isinstance(self.value, dict) or self.deletes or earlier.adds > self.adds
        return self.key == earlier.key and not (builds_on or earlier.deletes)

    def __str__(self) -> str:
        return self.word


def is_text_key(key: str) -> bool:
    return _TEXT_KEY.fullmatch(key) is not None


def as_text(text: str) -> str:
    """What to type after a text key, so that its value is exactly `text`."""
    return _spelt(text) if _is_hydras(text) else text


def _is_hydras(text: str) -> bool:
    return text == "null" or (len(text) > 1 and text[0] == text[-1] and text[0] in "'\"")


def _escaped(value: Any) -> Any:
    if isinstance(value, list):
        return [_escaped(entry) for entry in value]
    if isinstance(value, dict):
        return {name: _escaped(entry) for name, entry in value.items()}
    # Backslashes count double before OmegaConf's `${`.
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


def _spelt(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_spelt, value))}]"
    if isinstance(value, dict):
        return f"{{{','.join(f'{name}:{_spelt(entry)}' for name, entry in value.items())}}}"
    if not isinstance(value, str):
        return "null" if value is None else str(value).lower()
    is_name = re.fullmatch(r"(?!(null|true|false|inf|nan)$)[a-z_][\w.]*", value, re.I | re.A)
    return value if is_name else QuotedString(_escaped(value), Quote.single).with_quotes()
