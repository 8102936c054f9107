"""The failures that users are told about in one line."""


class EchowatchError(Exception):
    """A failure whose message is complete without a traceback."""


class BadInput(EchowatchError):
    """A file cannot be read as its stream's input."""


class ConfigError(EchowatchError):
    """The settings or the home folder cannot be used."""


class CatalogError(EchowatchError):
    """The catalogue cannot be opened, read or written."""


class EngineError(EchowatchError):
    """A model bundle or a back end does not work."""


class SourceError(EchowatchError):
    """A server did not give what was asked for."""
