"""Which study a run belongs to, and what it may be quoted for."""

from draftgate.settings.base import Positive, Section, Text

# By experiment. Each id's settings are in config/declared/.
PRESPECIFIED = {
    "full": "DG-002",
    "pilot_study": "DG-003",
    "llama_study": "DG-004",
    "large_study": "DG-005",
    "curve_study": "DG-006",
    "large_pilot_study": "DG-008",
    "agent_study": "DG-009",
    "sibling_study": "DG-010",
}
_ASIDE = ("results_dir.", "machine.", "report.", "set_aside.", "server.directory.")


def defines_study(key: str) -> bool:
    """False if the setting only says where a study runs, how it is shown or what is set aside."""
    return not f"{key}.".startswith(_ASIDE)


class StudySettings(Section):
    id: Text
    experiment: Text
    smoke: bool
    minutes: Positive | None = None  # For a whole server study.
    minutes_given: bool = False  # No setting. A study that cannot keep to those does not start.
    prespecified: bool = False  # No setting: it is true only of the config that was declared.

    @property
    def claims(self) -> str | None:
        """The prespecified study that it names, by its id or by its experiment."""
        return self.id if self.id in PRESPECIFIED.values() else PRESPECIFIED.get(self.experiment)

    @property
    def departs(self) -> bool:
        return self.claims is not None and not (self.smoke or self.prespecified)

    @property
    def label(self) -> str:
        if self.smoke:
            return "SMOKE TEST, not a headline result"
        if self.departs:
            return "DEPARTURE, not a prespecified study"
        return "prespecified study" if self.prespecified else "your own study"

    @property
    def caveat(self) -> str:
        """What goes before a one-line result."""
        return "smoke test; " if self.smoke else "departure; " if self.departs else ""
