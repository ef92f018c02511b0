"""What a verdict can be, why, and the one sentence that each cause is stored with."""

from enum import StrEnum, auto


class Correct(StrEnum):
    """From the best to the worst."""

    IDENTICAL = auto()  # Of sampled outputs: no test told the two sides apart.
    ROUNDING = auto()
    CANNOT_TELL = auto()
    FAULT = auto()

    @classmethod
    def worst(cls, *found: "Correct") -> "Correct":
        return max(found, key=list(cls).index, default=cls.IDENTICAL)


class ArmOutcome(StrEnum):
    IDENTICAL = auto()
    ROUNDING = auto()
    FAULT = auto()
    NO_DRAFTS = auto()
    UNEXPLAINED = "cannot_tell"  # A few outputs differ, and nothing shows that to be rounding.

    @property
    def passed(self) -> bool:
        return self in (ArmOutcome.IDENTICAL, ArmOutcome.ROUNDING, ArmOutcome.UNEXPLAINED)


class Serve(StrEnum):
    ON = auto()
    OFF = auto()
    INCONCLUSIVE = auto()


class Train(StrEnum):
    GO = auto()
    NO_GO = "no-go"
    INCONCLUSIVE = auto()


class Ended(StrEnum):
    SETTLED = auto()
    OUT_OF_TIME = "out of time"
    OUT_OF_DOCUMENTS = "out of documents"


class Cause(StrEnum):
    """Of a serving verdict, for one request at a time or under load."""

    ABOVE_BAR = auto()
    BELOW_BAR = auto()
    SPANS_BAR = auto()
    NOT_TIMED = auto()
    TOO_FEW = auto()
    CONTENTION = auto()
    MOSTLY_LOOPS = auto()
    ONLY_WITH_LOOPS = auto()
    NOTHING_TO_SPECULATE_ON = auto()
    CONTRADICTED = auto()
    RESENT = auto()
    REMEMBERED = auto()
    LOST_REQUESTS = auto()
    NO_TOKENS = auto()
    ONE_GROUP = auto()
    PARTLY_COVERED = auto()
    UNEXPLAINED = auto()
    AT_YOUR_LOAD = auto()
    LOAD_UNTRIED = auto()
    ONLY_UNDER_LOAD = auto()
    BREAKS_SLO = auto()
    LESS_CAPACITY = auto()
    TURNS_HELD = auto()
    LOSES_IN_COMPANY = auto()
    COMPANY_UNTRIED = auto()
    MAY_LOSE_REQUESTS = auto()
    OVERLOADED = auto()
    CUT_SHORT = auto()

    @property
    def by_the_bar(self) -> bool:
        """Nothing but the interval and the threshold decided it."""
        return self in (Cause.ABOVE_BAR, Cause.BELOW_BAR, Cause.SPANS_BAR)

    def sentence(self, **figures: object) -> str:
        return _SENTENCES[self].format(**figures)


_SENTENCES = {
    Cause.ABOVE_BAR: "the whole interval is at or above {bar:g}x",
    Cause.BELOW_BAR: "the whole interval is below {bar:g}x",
    Cause.SPANS_BAR: "the interval spans {bar:g}x",
    Cause.NOT_TIMED: "none of its prompts was timed",
    Cause.TOO_FEW: "too few test documents for an interval: {documents} of {least}",
    Cause.CONTENTION: (
        "other work kept {other_cores:.2f} cores, GPUs or server slots busy while it was timed"
    ),
    Cause.MOSTLY_LOOPS: "most outputs loop, which inflates acceptance",
    Cause.ONLY_WITH_LOOPS: (
        "without the outputs that loop it is {plain:.2f}x, which is not surely above {bar:g}x"
    ),
    Cause.NOTHING_TO_SPECULATE_ON: "nothing to speculate on: every output ends at its first token",
    Cause.CONTRADICTED: "the first {first} documents said {earlier}, and later ones contradict it",
    Cause.RESENT: "{resent:.0%} of the prompts had to be sent again, which is too many",
    Cause.REMEMBERED: (
        "a URL has had these prompts, or its drafter learns, so it may remember them; give its "
        "command, or restart it and use a new results_dir"
    ),
    Cause.LOST_REQUESTS: "{lost_on} requests are lost with speculation, and {lost_off} without",
    Cause.MAY_LOSE_REQUESTS: (
        "{lost_on} requests are lost with speculation, and {lost_off} without, which may be chance"
    ),
    Cause.NO_TOKENS: "a replay delivered no token",
    Cause.ONE_GROUP: "one repeat, block or document gives no interval",
    Cause.PARTLY_COVERED: "it was measured on only {covered}% of the requests",
    Cause.CUT_SHORT: (
        "most outputs were cut at our default length, since the log gives none; set "
        "decoding.max_new_tokens"
    ),
    Cause.UNEXPLAINED: "it is faster, but outputs differ and nothing shows that to be rounding",
    Cause.AT_YOUR_LOAD: "at your log's load, {why}",
    Cause.LOAD_UNTRIED: "it pays for one request at a time, but your log's load was not replayed",
    Cause.ONLY_UNDER_LOAD: "it pays at your log's load, but is below {bar:g}x without a queue",
    Cause.LOSES_IN_COMPANY: (
        "it pays alone, but seems to lose with {clients} clients; add times to your log, or set "
        "decision.clients=null if requests seldom overlap"
    ),
    Cause.COMPANY_UNTRIED: (
        "it pays alone, but was not tried under load ({why}); set decision.clients=null if "
        "requests seldom overlap"
    ),
    Cause.OVERLOADED: (
        "one ordinary server cannot carry your log's load either; if several shared it, set "
        "decision.replicas"
    ),
    Cause.BREAKS_SLO: "at your log's load it breaks decision.slo, which the ordinary server keeps",
    Cause.LESS_CAPACITY: (
        "it lowers the capacity from {before:.3g} to {after:.3g} requests a second, and {needed}"
    ),
    Cause.TURNS_HELD: (
        "too few conversations were left to replay your log's load: {held:.0%} of the requests "
        "had to wait for an earlier turn"
    ),
}
