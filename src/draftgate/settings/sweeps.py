"""`--multirun`: the overrides of each study that Hydra's sweep syntax stands for."""

import itertools
import math
from collections.abc import Sequence

from hydra import initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import QuotedString
from hydra.errors import HydraException

from draftgate.errors import ConfigError
from draftgate.settings.overrides import as_text, is_text_key
from draftgate.settings.project import PROJECT

_MOST_STUDIES = 100


def swept(words: Sequence[str]) -> list[list[str]]:
    """Every combination, with the last setting changing fastest."""
    with initialize_config_dir(str(PROJECT / "config"), version_base="1.3"):
        parser = OverridesParser.create(GlobalHydra.instance().config_loader())
        try:
            choices = [_choices(parser, word) for word in words]
        except ValueError as error:  # Such as a step of 0.
            raise ConfigError(f"that sweep has no values: {error}") from None
    if math.prod(map(len, choices)) > _MOST_STUDIES:
        raise ConfigError(f"that sweep has more than {_MOST_STUDIES} studies; split it")
    return [list(combination) for combination in itertools.product(*choices)]


def _choices(parser: OverridesParser, word: str) -> list[str]:
    key, _, typed = word.partition("=")
    try:
        override = parser.parse_overrides([word])[0]
    except HydraException:
        return [word]  # Free text, or a mistake that composing will name.
    if not override.is_sweep_override():
        return [word]
    if override.is_interval_sweep():
        raise ConfigError(f"{word} has no end of values; list them, or use range()")
    if not is_text_key(key):
        values = override.sweep_string_iterator()
    elif not set(typed) & set("('\"\\"):  # As typed: Hydra would make 7 of 007.
        values = (text.strip() for text in typed.split(","))
    else:
        texts = (
            one.text if isinstance(one, QuotedString) else one for one in override.sweep_iterator()
        )
        values = ("null" if text is None else as_text(str(text)) for text in texts)
    if not (found := list(itertools.islice(values, _MOST_STUDIES + 1))):
        raise ConfigError(f"{word} stands for no value")
    return [f"{key}={value}" for value in dict.fromkeys(found)]
