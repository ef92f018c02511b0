"""Which study a run belongs to."""

from draftgate.settings.base import Section, Text


class StudySettings(Section):
    id: Text
    experiment: Text
    smoke: bool
