"""`echowatch rates`."""


def rates() -> None:
    raise NotImplementedError
