"""The report and the MLflow index."""

from draftgate.settings.base import Section


class ReportSettings(Section):
    include_private: bool
