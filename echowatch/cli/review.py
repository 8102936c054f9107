"""`echowatch review`."""


def review() -> None:
    raise NotImplementedError
