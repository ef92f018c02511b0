"""The gate's rows. They are flat, and hold neither text nor token ids."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Declared:
    """The settings, which are fixed before any draw."""

    temperature: float
    top_k: int  # As applied, so the checkpoint's if none was given. 0 is off.
    top_p: float
    min_p: float
    lenience: float
    draws: int  # For each statistical case.
    alpha: float  # The chance that a correct sampler fails any of the statistical tests.
    seed: int
    dtype: str
    logit_tolerance: float


@dataclass(frozen=True, slots=True)
class Planned:
    """A case that must be there, and how many rows it must have."""

    layer: str  # exact, statistical, state or lenient.
    case: str
    rows: int


@dataclass(frozen=True, slots=True)
class Enumerated:
    """Every branch of one case, summed and compared with the target's law of whole outputs."""

    case: str
    arithmetic: str  # rational or float32.
    paths: int
    outcomes: int
    total_variation: float
    rejection_depths: int  # How many positions of the first block saw a rejection.


@dataclass(frozen=True, slots=True)
class Cell:
    """How many of a case's independent draws had one outcome."""

    case: str
    model: str  # enumerable or target.
    outcome: str
    probability: float  # Under the target's law.
    count: int


@dataclass(frozen=True, slots=True)
class Branches:
    """Accepted draft tokens, and rounds by how they ended, over all paths or draws of a case."""

    layer: str
    case: str
    accept: int
    correct: int
    bonus: int
    stop: int


@dataclass(frozen=True, slots=True)
class StateCheck:
    """One request's logits after each committed prefix, against an uncached forward."""

    case: str  # chain, tree or batch.
    prompt_id: str
    positions: int
    accepted: int
    rewound: int
    logit_error: float  # The largest, over positions and vocabulary.
    total_variation: float  # The largest between the two sampling laws; reported, not gated.


@dataclass(frozen=True, slots=True)
class LenientDistance:
    """What lenience costs and buys at one position of one case."""

    case: str
    position: int
    total_variation: float  # From the target's law.
    exact_acceptance: float
    lenient_acceptance: float


@dataclass(frozen=True, slots=True)
class Record:
    """One table a field."""

    declared: Declared
    plan: list[Planned]
    exact: list[Enumerated]
    cells: list[Cell]
    branches: list[Branches]
    state: list[StateCheck]
    lenient: list[LenientDistance]
