"""`echowatch show`."""


def show() -> None:
    raise NotImplementedError
