"""Redirects are followed by hand, so that nothing is sent to a server that was not configured."""

from urllib.parse import urlsplit

import requests


class ManualSession(requests.Session):
    def get_redirect_target(self, resp: requests.Response) -> None:
        """Even when told not to follow one, the library would read a redirect's body, however long."""


def stays_on_server(url: str, target: str) -> bool:
    old, new = urlsplit(url), urlsplit(target)
    same_service = (old.scheme, old.port) == (new.scheme, new.port)
    return old.hostname == new.hostname and (
        same_service or (old.scheme, new.scheme, new.port) == ("http", "https", None)
    )
