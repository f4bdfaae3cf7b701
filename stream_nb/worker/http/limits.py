"""What the port takes, and how it says no."""

MOST_CONNECTIONS = 512
# Fewer than the connections, so that one can always be closed to let a probe in.
MOST_REQUESTS = 256
MOST_EVENTS = 1000
# Or `limits.event_bytes`, if that is more.
MOST_BODY_BYTES = 2**22
# A larger request is answered on a thread of its own, and counts towards what may be held at once.
SMALL_BODY_BYTES, SMALL_EVENTS = 2**15, 16
MOST_LARGE_BYTES = 2**26
# To send a body, for Kafka to take a query, and between requests.
BODY_SECONDS, KAFKA_SECONDS, IDLE_SECONDS = 10.0, 5.0, 75.0


class Refusal(Exception):
    """`reason` is one of a few fixed words. `index` is the place in an array of the event that is at fault."""

    def __init__(self, status: int, reason: str, message: str, index: int | None = None) -> None:
        super().__init__(message)
        self.status, self.reason, self.index = status, reason, index

    def body(self) -> dict[str, object]:
        return {"error": str(self), "reason": self.reason} | ({} if self.index is None else {"index": self.index})
