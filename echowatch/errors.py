"""The errors that are shown to users as one line."""

from collections.abc import Sequence


class EchowatchError(Exception):
    """The base of all errors whose message is complete without a traceback."""


class BadInput(EchowatchError):
    """A file cannot be read as its stream's input."""


class NotReady(BadInput):
    """An input cannot be processed until something else is provided, so it is worth trying again."""


class ConfigError(EchowatchError):
    """The settings or the home folder cannot be used."""


class CatalogError(EchowatchError):
    """The catalogue cannot be opened, read or written."""


class CatalogBlocked(CatalogError):
    """The catalogue is locked, or its disk is full or failing. Trying again later may work."""


class EngineError(EchowatchError):
    """A model bundle or a back end does not work."""


class SourceError(EchowatchError):
    """A server did not give what was asked for."""

    @staticmethod
    def first_of(errors: Sequence["SourceError"]) -> "SourceError":
        """Return one error that gives the first message and counts the others."""
        more = f" (and {len(errors) - 1} more failures)" if len(errors) > 1 else ""
        return SourceError(f"{errors[0]}{more}")


def missing_extra(what: str, error: ModuleNotFoundError, extra: str) -> str:
    """Return the message that tells the user which extra to install."""
    return f'{what} needs {error.name}: install echowatch with its "{extra}" extra'
