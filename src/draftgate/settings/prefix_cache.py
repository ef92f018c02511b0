from draftgate.settings.base import Section


class PrefixCacheSettings(Section):
    pass
