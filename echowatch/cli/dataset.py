"""`echowatch dataset`."""


def dataset() -> None:
    raise NotImplementedError
