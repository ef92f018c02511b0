"""Compose the config with Hydra, and refuse an unknown key or a bad value by its name."""

import difflib
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

from hydra import compose, initialize_config_dir
from hydra.errors import HydraException, OverrideParseException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import ValidationError

from draftgate.errors import ConfigError
from draftgate.settings.declared import declaration, declared, differences
from draftgate.settings.decoding import OwnSetting
from draftgate.settings.overrides import for_hydra, key_of
from draftgate.settings.project import PROJECT
from draftgate.settings.root import Config
from draftgate.settings.secrets import MASK, secrets_in
from draftgate.settings.study import defines_study
from draftgate.settings.study_file import with_files


def snakemake_overrides(given: Mapping[str, Any], files: Sequence[Path] = ()) -> list[str]:
    """From `--config set="a=1 b.c=2"`, over those of each `--configfile`."""
    usage = 'pass a --configfile, or settings as one string: --config set="experiment=tiny seed=1"'
    if unknown := given.keys() - {"set"}:
        raise ConfigError(f"unknown Snakemake config key {min(unknown)}; {usage}")
    text = given.get("set") or ""
    if not isinstance(text, str):
        raise ConfigError(f"`set` was read as {text!r}; {usage}")
    try:
        typed = shlex.split(text)
    except ValueError as error:
        raise ConfigError(f"`set` cannot be split: {error}") from error
    return with_files(files, typed)


def load_config(overrides: Sequence[str]) -> Config:
    if not any(defines_study(key_of(override)) for override in overrides):
        overrides = ["experiment=smoke", *overrides]
    try:
        return _with_standing(_composed([for_hydra(override) for override in overrides]))
    except ConfigError as error:  # It may quote a server's command or URL.
        message = str(error)
        for secret in {secret for override in overrides for secret in secrets_in(override)}:
            message = message.replace(secret, MASK)
        raise ConfigError(message) from None


def _composed(quoted: list[str]) -> Config:
    try:
        with initialize_config_dir(str(PROJECT / "config"), version_base="1.3"):
            try:
                composed = OmegaConf.to_container(compose("config", quoted), resolve=True)
            except HydraException as error:
                raise ConfigError(_explain(error)) from error
        return Config.model_validate(_with_own_settings(composed, quoted))
    except OmegaConfBaseException as error:
        raise ConfigError(f"{error.full_key}: {str(error).splitlines()[0]}") from error
    except ValidationError as error:
        raise ConfigError("; ".join(map(_describe, error.errors()))) from error


def _with_own_settings(composed: Any, overrides: list[str]) -> Any:
    """A setting that the study gives for all requests overrides each one's own."""
    decoding, workload = composed.get("decoding"), composed.get("workload")
    if not (isinstance(decoding, dict) and isinstance(workload, dict)):
        return composed  # Validation says what is wrong.
    if "logged" in decoding:
        raise ConfigError("decoding.logged cannot be set: it follows from workload.path")
    if decoding.get("from_log") is None:
        given = {key_of(one).replace("max_new_tokens", "max_tokens") for one in overrides}
        own = [name for name in get_args(OwnSetting) if f"decoding.{name}" not in given]
        decoding["from_log"] = own if workload.get("path") else []
    return composed


def _with_standing(config: Config) -> Config:
    study = config.study
    if "prespecified" in study.model_fields_set:
        raise ConfigError("study.prespecified cannot be set: it follows from config/declared/")
    if not study.claims or differences(found := declaration(config), declared(study.claims)):
        return config
    # A key that is newer than the declaration must have the value that the experiment gives it.
    if found != declaration(_composed([f"experiment={study.experiment}"])):
        return config
    return config.model_copy(update={"study": study.model_copy(update={"prespecified": True})})


def _explain(error: HydraException) -> str:
    if isinstance(error, OverrideParseException):
        return f"{error.override} cannot be parsed; quote a value that holds special characters"
    if match := re.search(r"Ambiguous value for argument '(.*)'", str(error)):
        return (
            f"{match[1]} has several values: sweep them with `draftgate run --multirun`, or write "
            "a list as [1,2]"
        )
    if match := re.search(r"Could not find 'experiment/(.*?)'", str(error)):
        known = sorted(path.stem for path in (PROJECT / "config" / "experiment").glob("*.yaml"))
        return f"experiment: there is no {match[1]!r}; choose from {', '.join(known)}"
    if match := re.search(r"Could not override '(.*?)'", str(error)):
        keys = ["experiment", *_keys(OmegaConf.to_container(compose("config")))]
        hint = "".join(
            f"; did you mean {key}?" for key in difflib.get_close_matches(match[1], keys, 1)
        )
        if match[1].startswith(("drafters.", "workload.fields.")):
            hint = f"; to add it, write +{match[1]}=..."
        return f"unknown config key {match[1]}{hint}"
    return " ".join(str(error).split())


def _keys(node: Any, prefix: str = "") -> Iterator[str]:
    for key, value in node.items():
        yield prefix + key
        if isinstance(value, dict):
            yield from _keys(value, f"{prefix}{key}.")


def _describe(error: Any) -> str:
    key = ".".join(str(part) for part in error["loc"] if part != "[key]")
    if error["type"] == "extra_forbidden":
        return f"unknown config key {key}"
    if error["type"] == "missing":
        return f"{key}: a value is required"
    if error["type"] == "value_error":
        return f"{key}: {error['ctx']['error']}" if key else str(error["ctx"]["error"])
    return f"{key}={error['input']!r}: {error['msg']}"
