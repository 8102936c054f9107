"""Tokens for the Copernicus Data Space. Each password login opens a session, of which an account may have 100."""

import json
import os
import re
import threading
import time
from functools import cache
from pathlib import Path

from echowatch.errors import SourceError
from echowatch.ingest.sources.http import Client, Refused, Request, Unavailable

CLIENT_ID = "cdse-public"
# A token must still be good when the request that bears it arrives.
MARGIN_S = 30


class Login:
    """A Copernicus account's session, which renews its tokens when needed."""

    def __init__(self, url: str, account: str) -> None:
        self._url, self._account, self._lock = url, account, threading.Lock()
        self._tokens: dict[str, tuple[str, float]] = {}

    def token(self, client: Client) -> str:
        """Return a valid access token, logging in if needed."""
        with self._lock:
            if not self._unexpired("access_token"):
                self._renew(client)
            return self._tokens["access_token"][0]

    def forget_token(self) -> None:
        """Discard the access token, after the server has refused it."""
        with self._lock:
            self._tokens.pop("access_token", None)

    def credentials(self) -> dict[str, str]:
        """Read the user name and password from systemd credentials or the environment."""
        return {name: self._secret(name) for name in ("username", "password")}

    def _unexpired(self, name: str) -> str | None:
        token, expiry = self._tokens.get(name, (None, 0))
        return token if time.monotonic() < expiry else None

    def _renew(self, client: Client) -> None:
        if refresh_token := self._unexpired("refresh_token"):
            try:
                return self._ask(client, {"grant_type": "refresh_token", "refresh_token": refresh_token})
            except Refused:
                pass  # the session was ended at the server
        try:
            return self._ask(client, {"grant_type": "password", **self.credentials()})
        except Refused as error:
            raise Unavailable(
                f"Copernicus refused the login in {self._account.upper()}_USERNAME and _PASSWORD: {error}"
            ) from None

    def _ask(self, client: Client, form: dict[str, str]) -> None:
        request, asked = Request(self._url, form={"client_id": CLIENT_ID, **form}), time.monotonic()
        try:
            reply = json.loads(client.text(request))
            lifetimes = {"access_token": reply["expires_in"], "refresh_token": reply.get("refresh_expires_in", 0)}
            tokens = {name: (reply.get(name, ""), asked + float(life) - MARGIN_S) for name, life in lifetimes.items()}
            if not re.fullmatch(r"[\w.~+/=-]+", tokens["access_token"][0], re.ASCII):
                raise ValueError
        except (ValueError, KeyError, TypeError, AttributeError):
            raise SourceError(f"{request}: the reply holds no token") from None
        self._tokens = tokens

    def _secret(self, what: str) -> str:
        name = f"{self._account}_{what}"
        if (folder := os.environ.get("CREDENTIALS_DIRECTORY")) and (path := Path(folder, name.lower())).is_file():
            return path.read_text(encoding="utf-8-sig").rstrip("\r\n")
        if secret := os.environ.get(name.upper()):
            return secret
        raise Unavailable(
            f"downloads need a Copernicus account: set {name.upper()}, or the systemd credential {name.lower()}"
        )


@cache
def shared_login(url: str, account: str) -> Login:
    """Return the one session that all areas and polls share for this account."""
    return Login(url, account)
