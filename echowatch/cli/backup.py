"""`echowatch backup`."""


def backup() -> None:
    raise NotImplementedError
