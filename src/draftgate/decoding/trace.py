"""What a request leaves behind: its tokens, and a record of every round."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Round:
    """One verify pass. Prefill is not a round: it yields the first token."""

    drafted: int  # Proposed tokens that were verified.
    accepted: int  # Those that were emitted. The target's own token never counts.
    committed: int  # Tokens emitted.
    rewound: int  # Scored rows that the cache dropped.
    depth: int  # Of the deepest draft token; below `drafted` in a tree.
    committed_length: int  # Prompt and output so far.
    cached_length: int  # Tokens in the cache: all but the pending one.
    origin: str  # The drafter; empty in ordinary decoding.
    note: str  # Why a proposal was rejected or changed, if it was.
    batch: int  # Requests that shared the pass.
    propose_ms: float
    verify_ms: float  # The shared forward, and this request's choice of tokens.
    state_ms: float
    at_ms: float  # When its tokens were ready, since the request began.
    # Where the last token came from. correct: the target, after a rejection. bonus: the target,
    # after a whole path was accepted. stop: the draft, and it ended the request. plain: no draft.
    branch: str = ""

    def __post_init__(self) -> None:
        consistent = (
            0 <= self.accepted <= self.depth <= self.drafted
            and max(self.accepted, 1) <= self.committed <= self.accepted + 1
            and self.rewound == self.drafted + 1 - self.committed
        )
        if not consistent:
            raise ValueError(f"the counters of a round contradict each other: {self}")


@dataclass(frozen=True, slots=True)
class Result:
    tokens: list[int]  # New tokens only, with the EOS if one ended the request.
    stop_reason: str  # eos, length, context, stop_string, cancelled or error.
    rounds: list[Round]
    prefill_ms: float  # Up to the first token.
    total_ms: float
    approximate: bool = False  # Lenient acceptance: not the target's law.
    reused_tokens: int | None = 0  # Of the prompt, taken from an earlier request's cache.

    @property
    def units(self) -> list[int]:
        """Its tokens or, where a server shows only text, numbers that repeat where that does."""
        return self.tokens

    @property
    def counts(self) -> tuple[int | None, int | None]:
        """Tokens drafted, and those accepted."""
        return sum(one.drafted for one in self.rounds), sum(one.accepted for one in self.rounds)
