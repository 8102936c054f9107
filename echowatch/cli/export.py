"""`echowatch export`."""


def export() -> None:
    raise NotImplementedError
