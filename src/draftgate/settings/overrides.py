"""Settings as people type them, KEY=VALUE, put into Hydra's grammar."""

import re

from hydra.core.override_parser.types import Quote, QuotedString

from draftgate.errors import ConfigError

# Free text, which Hydra's grammar would split at a comma or read as a number.
_TEXT_KEY = re.compile(
    r"\+*(.*\.)?(path|model|revision|results_dir|rights|id|machine|(logged_)?field|fields\..*"
    r"|command|flags|url|draft_model|directory|encoding|date)"
)


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def is_text_key(key: str) -> bool:
    return _TEXT_KEY.fullmatch(key) is not None


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def as_text(text: str) -> str:
    """What to type after a text key, so that its value is exactly `text`."""
    return _literal(text) if _is_hydras(text) else text


def for_hydra(override: str) -> str:
    key, equals, value = override.partition("=")
    if not equals and not key.startswith("~"):
        raise ConfigError(f"a setting has the form KEY=VALUE, not {override!r}")
    if key_of(key).partition(".")[0].partition("/")[0] == "hydra":  # Hydra would take it.
        raise ConfigError(f"unknown config key {key}")
    if key.startswith(("server.arms.", "workload.template_arguments.")):  # These need no plus.
        key = f"++{key}"
    if equals and is_text_key(key) and not _is_hydras(value):
        value = _literal(value)
    return f"{key}{equals}{value}"


def _is_hydras(value: str) -> bool:
    return value == "null" or (len(value) > 1 and value[0] == value[-1] and value[0] in "'\"")


def _literal(text: str) -> str:
    # Backslashes count double before OmegaConf's `${`, and again before a quote of Hydra's.
    return quoted(re.sub(r"(\\*)\$\{", r"\1\1\\${", text))
