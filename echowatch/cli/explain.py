"""`echowatch explain`."""


def explain() -> None:
    raise NotImplementedError
