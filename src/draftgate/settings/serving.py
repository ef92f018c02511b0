from draftgate.settings.base import Section


class ServingSettings(Section):
    pass
