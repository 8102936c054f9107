"""`echowatch serve`."""


def serve() -> None:
    raise NotImplementedError
