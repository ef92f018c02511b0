"""Which study a run belongs to, and what it may be quoted for."""

from draftgate.settings.base import Section, Text


class StudySettings(Section):
    id: Text
    experiment: Text
    smoke: bool
    prespecified: bool = False  # No setting: it is true only of the config that `id` is bound to.

    @property
    def departs(self) -> bool:
        return not (self.smoke or self.prespecified)

    @property
    def label(self) -> str:
        if self.smoke:
            return "SMOKE TEST, not a headline result"
        return "DEPARTURE, not a prespecified study" if self.departs else "prespecified study"

    @property
    def caveat(self) -> str:
        """What goes before a one-line result."""
        return "smoke test; " if self.smoke else "departure; " if self.departs else ""
