"""What each prespecified study declared, in config/declared/, and how a config differs from it.

Only the keys that a study declared bind it. So a new key leaves it bound, and a changed default
does not, until the study's experiment pins the value that it declared.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import yaml

from draftgate.evidence.hashing import file_hash
from draftgate.settings.project import PROJECT
from draftgate.settings.root import Config
from draftgate.settings.study import defines_study


def declaration(config: Config) -> dict[str, Any]:
    """All that defines a study: its settings, its model's commit and the shipped texts."""
    aside = {"study": {"prespecified"}, "server": {"directory"}}
    settings = config.model_dump(mode="json", exclude=aside)
    if not config.server.dialect:
        del settings["server"]
    data = PROJECT / "data"
    revisions = yaml.safe_load((PROJECT / "config" / "revisions.yaml").read_text())
    return (
        {key: value for key, value in settings.items() if defines_study(key)}
        | {
            "active_drafters": sorted(config.active_drafters),  # A new one would enter the contest.
            "model_commit": revisions.get(config.target.model),
            "texts": {
                path.relative_to(data).as_posix(): file_hash(path)[:16]
                for path in sorted(data.rglob("*.json*"))
            },
        }
    )


def declared(study_id: str) -> dict[str, Any]:
    return dict(yaml.safe_load((PROJECT / "config" / "declared" / f"{study_id}.yaml").read_text()))


def differences(found: Mapping[str, Any], wanted: Mapping[str, Any]) -> list[str]:
    """Each key of `wanted` that has another value in `found`, with both values."""
    values = dict(flattened(found))
    return [
        f"{key}={json.dumps(values.get(key))} (declared: {json.dumps(value)})"
        for key, value in flattened(wanted)
        if values.get(key) != value and not (value and isinstance(value, dict))
    ]


def flattened(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Every dotted key with its value. A section comes before its own keys."""
    for name, value in tree.items():
        yield f"{prefix}{name}", value
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{name}.")
