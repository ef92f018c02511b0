"""The search's tables. None holds text or token ids."""

from dataclasses import dataclass

from draftgate.evidence.tables import Table


@dataclass(frozen=True, slots=True)
class Lap:
    """One request of the race, up to its cap."""

    arm: str
    prompt_id: str
    clients: int
    context: int  # At the middle of its output.
    tokens: int
    fresh_tokens: int  # Of the prompt, those that no cache held.
    prefill_ms: float
    decode_ms: float
    drafted: int | None
    accepted: int | None
    step_ms: float = 0.0  # The ordinary server's, on this request.
    drafts: float = 0.0  # Passes that verified one.
    replayed_drafted: int | None = None  # By our replay of this very output.
    replayed_accepted: int | None = None

    @property
    def token_ms(self) -> float:
        return self.decode_ms / max(1, self.tokens - 1)


@dataclass(frozen=True, slots=True)
class Standing:
    """Speed-ups on the tune split. They choose a setting, and are no result."""

    arm: str
    method: str
    parts: list[str]  # The methods that its flags name.
    flags: str
    length: int | None
    predicted: float | None  # From its drafts on every recorded output, and their prices.
    estimate: float  # With what the race showed.
    error: float  # The standard error of its logarithm.
    loaded: float  # The estimate for decision.clients.
    drafted_share: float  # Drafted tokens for each token of output.
    prompts: int  # On which it was raced. The next two figures are of those.
    predicted_there: float | None
    measured: float | None
    replay_agrees: bool | None  # With its method's counters. None: it was not checked.
    extra_bytes: int | None = None  # Resident, beyond the ordinary server's.
    place: int | None = None  # Among the finalists.


@dataclass(frozen=True, slots=True)
class PassCost:
    drafter: str  # Empty for the lookups.
    clients: int
    context: int
    width: int  # The last token and the draft.
    ms: float
    steps: float  # Less one, it is the verifier's overhead, and the accepted tokens that repay it.


@dataclass(frozen=True, slots=True)
class Width:
    length: int  # Of each draft.
    drafts: float  # That were timed.
    added_steps: float  # By one of them, to its pass.


@dataclass(frozen=True, slots=True)
class NotSearched:
    what: str
    why: str


LAPS = Table("laps", Lap)
STANDINGS = Table("standings", Standing)
COSTS = Table("pass_costs", PassCost)
NOT_SEARCHED = Table("not_searched", NotSearched)
WIDTHS = Table("widths", Width)
TABLES = [STANDINGS, LAPS, COSTS, WIDTHS, NOT_SEARCHED]
