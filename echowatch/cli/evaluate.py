"""`echowatch evaluate`."""


def evaluate() -> None:
    raise NotImplementedError
