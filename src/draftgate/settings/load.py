"""Merge a user's settings into the config, and refuse an unknown key or a bad value by its name."""

import difflib
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

import yaml
from hydra import compose, initialize_config_dir
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException
from pydantic import ValidationError

from draftgate.errors import ConfigError
from draftgate.settings.declared import declaration, declared, differences, flattened
from draftgate.settings.decoding import OwnSetting
from draftgate.settings.overrides import OWN_NAMES, Setting
from draftgate.settings.project import PROJECT
from draftgate.settings.root import Config
from draftgate.settings.secrets import MASK, secrets_in
from draftgate.settings.study import defines_study
from draftgate.settings.study_file import with_files


def snakemake_overrides(given: Mapping[str, Any], files: Sequence[Path] = ()) -> list[Setting]:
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


def load_config(overrides: Sequence[str | Setting]) -> Config:
    settings = [Setting.typed(word) if isinstance(word, str) else word for word in overrides]
    if not any(defines_study(setting.key) for setting in settings):
        settings.append(Setting.of("experiment", "smoke"))
    try:
        return _with_standing(_config(settings))
    except ConfigError as error:  # It may quote a server's command or URL.
        message = str(error)
        for secret in {secret for setting in settings for secret in secrets_in(setting.word)}:
            message = message.replace(secret, MASK)
        raise ConfigError(message) from None


def _config(settings: Sequence[Setting]) -> Config:
    """Hydra composes the chosen files of config/, and the other settings go over that in turn."""
    groups = {setting.key: setting.value for setting in settings if _chooses_a_file(setting)}
    try:
        with initialize_config_dir(str(PROJECT / "config"), version_base="1.3"):
            composed = compose("config", [Setting.of(*choice).word for choice in groups.items()])
        for setting in settings:
            if not _chooses_a_file(setting):
                _merge(composed, setting)
        tree: Any = OmegaConf.to_container(composed, resolve=True)
        given = dict(flattened({setting.key: setting.value for setting in settings}))
        _leave_to_the_log(tree, given.keys() | _keys_of(groups.get("experiment")))
        _default_by_subject(tree, has_weights="target.model" in given)
        if isinstance(study := tree.get("study"), dict):
            study["minutes_given"] = "study.minutes" in given
        return Config.model_validate(tree)
    except HydraException as error:
        raise ConfigError(" ".join(str(error).split())) from error
    except OmegaConfBaseException as error:
        raise ConfigError(f"{error.full_key}: {str(error).splitlines()[0]}") from error
    except ValidationError as error:
        raise ConfigError("; ".join(map(_describe, error.errors()))) from error


def _chooses_a_file(setting: Setting) -> bool:
    """As `experiment=full` and `pilot=variants` do."""
    folder = PROJECT / "config" / setting.key
    if not (setting.key.isidentifier() and folder.is_dir()) or isinstance(setting.value, dict):
        return False
    known = sorted(path.stem for path in folder.glob("*.yaml"))
    if setting.value not in known and (setting.key, setting.value) != ("experiment", None):
        choices = ", ".join(known)
        raise ConfigError(f"{setting.key}: there is no {setting.value!r}; choose from {choices}")
    return True


def _merge(config: DictConfig, setting: Setting) -> None:
    key = setting.key
    try:
        if setting.deletes:
            section, _, name = key.rpartition(".")
            with open_dict(config):
                del OmegaConf.select(config, section, default={})[name]
        else:
            OmegaConf.update(config, key, setting.value, force_add=setting.adds)
    except (ConfigAttributeError, ConfigKeyError, KeyError):
        known: Any = OmegaConf.to_container(config)
        alike = difflib.get_close_matches(key, ["experiment", *dict(flattened(known))], 1)
        hint = "".join(f"; did you mean {other}?" for other in alike if other != key)
        if key.startswith(OWN_NAMES) and not setting.deletes:
            hint = f"; to add it, write +{key}=..."
        raise ConfigError(f"unknown config key {key}{hint}") from None
    except (OmegaConfBaseException, TypeError, ValueError) as error:  # Such as a name in a list.
        raise ConfigError(f"{key}: {str(error).splitlines()[0]}") from error


def _keys_of(experiment: str | None) -> set[str]:
    """Those that it gives, and those of the experiments that it builds on."""
    if experiment in (None, "_self_"):
        return set()
    tree = yaml.safe_load((PROJECT / "config" / "experiment" / f"{experiment}.yaml").read_bytes())
    bases = [entry for entry in tree.get("defaults", ()) if isinstance(entry, str)]
    return {key for key, _ in flattened(tree)}.union(*map(_keys_of, bases))


def _leave_to_the_log(tree: Any, given: set[str]) -> None:
    """Each request keeps its own value of the decoding settings that the study does not give."""
    decoding, workload = tree.get("decoding"), tree.get("workload")
    if not (isinstance(decoding, dict) and isinstance(workload, dict)):
        return  # Validation says what is wrong.
    if derived := decoding.keys() & {"logged", "unset"}:
        raise ConfigError(f"decoding.{min(derived)} cannot be set: it follows from workload.path")
    given = {key.replace("max_new_tokens", "max_tokens") for key in given}
    open_ = [name for name in get_args(OwnSetting) if f"decoding.{name}" not in given]
    if decoding.get("from_log") is None:
        decoding["from_log"] = open_ if workload.get("path") else []
    if isinstance(decoding["from_log"], list):
        decoding["unset"] = [name for name in open_ if name in decoding["from_log"]]


def _default_by_subject(tree: Any, *, has_weights: bool) -> None:
    """A server is measured as production runs it."""
    on_server = isinstance(tree.get("server"), dict) and bool(tree["server"].get("dialect"))
    timed = isinstance(tree.get("study"), dict) and tree["study"].get("minutes")
    for section, key, for_server, for_engine in (
        ("workload", "max_prompt_tokens", None, 2048),
        ("workload", "overlong", "skip", "refuse"),
        ("decoding", "prompt_reuse", True, False),
        ("decision", "max_minutes", timed or 6, 6),
    ):
        if isinstance(tree.get(section), dict) and tree[section].get(key) is None:
            tree[section][key] = for_server if on_server else for_engine
    if isinstance(server := tree.get("server"), dict) and server.get("pilot") is None:
        server["pilot"] = on_server and (has_weights or server.get("local_tokenizer") is True)


def _with_standing(config: Config) -> Config:
    study = config.study
    if "prespecified" in study.model_fields_set:
        raise ConfigError("study.prespecified cannot be set: it follows from config/declared/")
    if not study.claims or differences(found := declaration(config), declared(study.claims)):
        return config
    # A key that is newer than the declaration must have the value that the experiment gives it.
    if found != declaration(_config([Setting.of("experiment", study.experiment)])):
        return config
    return config.model_copy(update={"study": study.model_copy(update={"prespecified": True})})


def _describe(error: Any) -> str:
    key = ".".join(str(part) for part in error["loc"] if part != "[key]")
    if error["type"] == "extra_forbidden":
        return f"unknown config key {key}"
    if error["type"] == "missing":
        return f"{key}: a value is required"
    if error["type"] == "value_error":
        return f"{key}: {error['ctx']['error']}" if key else str(error["ctx"]["error"])
    return f"{key}={error['input']!r}: {error['msg']}"
