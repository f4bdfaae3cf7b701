"""The `[kafka]` table, which means the same to both clients."""

import re
from typing import Any, Literal

from stream_nb.settings import Settings, require
from stream_nb.web.tls import Tls
from stream_nb.web.tokens import TokenSettings


class Sasl(TokenSettings, frozen=True, kw_only=True):
    """OAUTHBEARER takes the settings for tokens, and `extensions`. The others take a user name and a password."""

    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"]
    username: str | None = None
    password: str | None = None
    extensions: dict[str, str] = {}

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.mechanism == "OAUTHBEARER":
            require(self.uses_tokens, "token_url or token_hook", "given for OAUTHBEARER", None)
            return
        require(not self.uses_tokens, "mechanism", "OAUTHBEARER, to use tokens", self.mechanism)
        for name in ("username", "password"):
            require(getattr(self, name) is not None, name, f"given for {self.mechanism}", None)


class KafkaSettings(Settings, frozen=True, kw_only=True):
    bootstrap_servers: str
    group: str
    instance_id: str | None = None
    client: Literal["kafka-python", "confluent"] | None = None
    delivery: Literal["at-least-once", "exactly-once"] = "at-least-once"
    timeout_seconds: float = 10.0
    tls: Tls | None = None
    sasl: Sasl | None = None
    options: dict[str, Any] = {}

    def __post_init__(self) -> None:
        servers = self.bootstrap_servers.replace(" ", "").split(",")
        listed = all(re.fullmatch(r"([\w.-]+|\[[0-9a-fA-F:.]+\])(:[0-9]{1,5})?", server) for server in servers)
        # The value is not quoted: someone may have put a password in it.
        require(listed, "bootstrap_servers", "host:port, with commas between several", "...")
        require(self.group, "group", "a name", self.group)
        if self.instance_id is not None:
            named = re.fullmatch(r"[A-Za-z0-9._-]{1,200}", self.instance_id)
            require(named, "instance_id", "letters, digits, '.', '_' and '-'", self.instance_id)
        require(1 <= self.timeout_seconds <= 120, "timeout_seconds", "from 1 to 120", self.timeout_seconds)

    @property
    def security_protocol(self) -> str:
        return ("SASL_" if self.sasl else "") + ("SSL" if self.tls else "PLAINTEXT")

    def __repr__(self) -> str:
        return f"KafkaSettings({self.bootstrap_servers})"
