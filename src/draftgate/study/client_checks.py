"""The tables in which a job keeps its rulings on a server's answers, and their counts."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from draftgate.evidence.tables import Table
from draftgate.measure.ruling import Identity, Ruling, Sides
from draftgate.stats.compared import Compared
from draftgate.study.verdicts import ClientChecks


@dataclass(frozen=True, slots=True)
class PairKey:
    arm: str
    prompt_id: str
    draw: int = 0  # Pairs of one prompt and one draw are not independent.
    loaded: bool = False


@dataclass(frozen=True, slots=True)
class Found:
    identity: Identity
    breach: str


COMPARED = Table("compared", (PairKey, Compared))
DIFFERENCES = Table("differences", (PairKey, Found, Sides), private=True)
TABLES = [COMPARED, DIFFERENCES]
_PAIRED = ("json_valid", "calls_valid", "loops")


def keep(rows: dict[Table, list[Any]], key: PairKey, ruling: Ruling) -> None:
    if ruling.compared:
        rows[COMPARED].append((key, ruling.compared))
    if ruling.sides:
        rows[DIFFERENCES].append((key, Found(ruling.identity, ruling.breach), ruling.sides))


def counted(compared: pd.DataFrame) -> ClientChecks | None:
    """None if it has no logged request."""
    if (rows := compared[compared["loops"].map(len) > 0]).empty:
        return None
    greedy = rows[~rows["sampled"]]
    pairs = {name: np.array([one for one in rows[name] if len(one)]) for name in _PAIRED}
    totals: dict[str, Any] = {
        name: (*own.reshape(-1, 2).sum(axis=0).astype(int).tolist(), len(own))
        for name, own in pairs.items()
    }
    return ClientChecks(
        features=sorted({feature for own in rows["features"] for feature in own}),
        greedy=len(greedy),
        changed=greedy["changed"].sum(),
        unscored=greedy["unscored"].sum(),
        expected=(greedy["tokens"] * greedy["own_changes"] / greedy["own_tokens"].clip(1)).sum(),
        sampled=len(rows) - len(greedy),
        calls=greedy["call_changed"].notna().sum(),
        calls_changed=greedy["call_changed"].eq(True).sum(),
        **totals,
    )


def added(*parts: ClientChecks | None) -> ClientChecks | None:
    if not (known := [dict(part) for part in parts if part]):
        return None
    features = sorted({feature for part in known for feature in part.pop("features")})
    totals = {name: np.sum([part[name] for part in known], axis=0).tolist() for name in known[0]}
    return ClientChecks(features=features, **totals)
