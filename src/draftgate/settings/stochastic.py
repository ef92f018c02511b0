from draftgate.settings.base import Section


class StochasticSettings(Section):
    pass
