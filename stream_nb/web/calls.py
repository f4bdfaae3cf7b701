"""One HTTP request whose answer is JSON."""

import re
import ssl
from typing import Any, NamedTuple

import msgspec

from stream_nb.errors import InvalidSetting, Unavailable
from stream_nb.settings import require
from stream_nb.web.tls import Tls

_MOST_BYTES = 2**24


class Reply(NamedTuple):
    """`body` is empty unless it was a JSON object."""

    status: int
    body: dict[str, Any]


def require_url(name: str, url: str) -> None:
    plain = re.fullmatch(r"https?://([\w.-]+|\[[0-9a-fA-F:.]+\])(:[0-9]{1,5})?(/[^\s?#]*)?", url, re.ASCII)
    # The value is not quoted: someone may have put a password in it.
    require(plain, name, "an http or https URL, with no user name or password in it", "...")


class Service:
    """It keeps no connection, since it is seldom called. It follows no redirect, so credentials go nowhere else."""

    def __init__(self, name: str, tls: Tls | None, timeout_seconds: float) -> None:
        self.name, self._timeout = name, timeout_seconds
        try:
            self._context = ssl.create_default_context(cafile=tls.ca_file if tls else None)
            if tls and tls.cert_file:
                self._context.load_cert_chain(tls.cert_file, tls.key_file, tls.key_password or "")
        except OSError as error:
            raise InvalidSetting(f"the TLS files for {name} cannot be used: {error}") from None

    def call(self, method: str, url: str, **request: Any) -> Reply:
        """Raises `Unavailable` if no whole answer comes."""
        import httpx  # noqa: PLC0415 - slow to import

        content = bytearray()
        try:
            with httpx.stream(method, url, verify=self._context, timeout=self._timeout, **request) as response:
                for chunk in response.iter_bytes():
                    content += chunk
                    if len(content) > _MOST_BYTES:
                        raise Unavailable(f"{self.name} sent an answer of over {_MOST_BYTES} bytes")
        except httpx.LocalProtocolError:  # Its message quotes the header.
            raise Unavailable(f"the credentials for {self.name} hold a character that HTTP does not allow") from None
        except httpx.HTTPError as error:
            raise Unavailable(f"cannot reach {self.name}: {error or type(error).__name__}") from None
        try:
            return Reply(response.status_code, msgspec.json.decode(content, type=dict))
        except ValueError, RecursionError:
            return Reply(response.status_code, {})
