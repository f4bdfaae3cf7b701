"""`POST /predict`: who may ask, and whose turn it is.

Small requests that arrive together are scored as one batch, on the event loop. Large ones take turns on one thread,
a slice at a time, and leave the processor to the rest for as long as each slice took.
"""

import asyncio
import hmac
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from aiohttp import web

from stream_nb.errors import InvalidEvent
from stream_nb.events.formats.json import Json
from stream_nb.serving.predictor import Predictor
from stream_nb.worker.feedback.remembering import Remembering, Routed
from stream_nb.worker.http import limits
from stream_nb.worker.http.answers import Answered, Answerer, events_in, is_array, refusal_for
from stream_nb.worker.http.limits import Refusal
from stream_nb.worker.runtime.stage import Context

_Results = list[Answered | InvalidEvent]
_SLICE_EVENTS, _SLICE_BYTES = 250, 2**18


def authorise(request: web.BaseRequest, token: str | None) -> None:
    """Raises `Refusal`."""
    if token is None:
        # Any page that the user visits could otherwise post to loopback. Browsers always name the page's origin.
        if "Origin" in request.headers:
            raise Refusal(403, "forbidden", "a request from a web page needs http.token to be set")
        return
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not hmac.compare_digest(given.strip().encode(errors="replace"), token.encode()):
        raise Refusal(401, "unauthorised", "send http.token in the header Authorization: Bearer TOKEN")


class Predicting:
    """Only for the event loop's thread."""

    def __init__(self, context: Context, remembering: Remembering | None) -> None:
        self._metrics, self._remembering = context.metrics, remembering
        self._answerer, self._json = Answerer(context, remembering), Json(context.settings.model.limits)
        self._most_bytes = max(limits.MOST_BODY_BYTES, context.settings.model.limits.event_bytes)
        self._small: list[tuple[list[bytes], asyncio.Future[_Results]]] = []
        self._thread = ThreadPoolExecutor(1, "http-large")
        self._large_bytes = 0

    async def read(self, request: web.BaseRequest) -> bytes:
        """Raises `Refusal`. The caller must `release` the body."""
        if request.headers.get("Content-Encoding", "identity").lower() != "identity":
            raise Refusal(415, "undecodable", "send the body as it is, with no Content-Encoding")
        self._require_room(request.content_length or 0)
        if request.content.is_eof():  # It came with the headers, as nearly all do.
            body = request.content.read_nowait()
            self._require_room(len(body))
            self._large_bytes += _large(len(body))
            return body
        if request.headers.get("Expect", "").lower() == "100-continue":
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            request.writer.output_size = 0
        pieces = bytearray()
        try:
            async with asyncio.timeout(limits.BODY_SECONDS):
                while piece := await request.content.readany():
                    self._large_bytes += _large(len(pieces) + len(piece)) - _large(len(pieces))
                    pieces += piece
                    self._require_room(len(pieces), counted=True)
        except BaseException as failure:
            self.release(pieces)
            if isinstance(failure, TimeoutError):
                raise Refusal(408, "timeout", f"the body did not come within {limits.BODY_SECONDS:g} seconds") from None
            if isinstance(failure, web.RequestPayloadError | ConnectionError):
                raise Refusal(400, "undecodable", "the body is cut short, or is not well-formed HTTP") from None
            raise
        return bytes(pieces)

    def release(self, body: bytes | bytearray) -> None:
        self._large_bytes -= _large(len(body))

    def _require_room(self, size: int, *, counted: bool = False) -> None:
        if size > self._most_bytes:
            raise Refusal(413, "too_large", f"a request may have at most {self._most_bytes:,} bytes")
        held = self._large_bytes + (0 if counted else size)
        if _large(size) and held > max(limits.MOST_LARGE_BYTES, self._most_bytes):
            raise Refusal(503, "busy", "too many large requests are waiting: try again")

    async def respond(self, predictor: Predictor, body: bytes) -> bytes:
        """Raises `Refusal` if any event is bad. Nothing is then counted or remembered."""
        large = bool(_large(len(body)))
        raws = await self._in_turn(events_in, body) if large else events_in(body)
        if large := large or len(raws) > limits.SMALL_EVENTS:
            results = [r for part in _slices(raws) for r in await self._in_turn(self._answerer.answer, predictor, part)]
        else:
            results = await self._with_the_others(predictor, raws) if raws else []
        answered, many = list[Answered](), is_array(body)
        for index, result in enumerate(results):
            if isinstance(result, InvalidEvent):
                raise refusal_for(result, index if many else None)
            answered.append(result)
        if self._remembering and (routed := [each.routed for each in answered if each.routed]):
            await self._remember(self._remembering, routed)
        self._metrics.count_predictions(np.array([each.reason for each in answered], np.int64))
        shaped = [each.prediction for each in answered] if many else answered[0].prediction
        return await self._in_turn(self._json.encode, shaped) if large else self._json.encode(shaped)

    def _with_the_others(self, predictor: Predictor, raws: list[bytes]) -> asyncio.Future[_Results]:
        loop = asyncio.get_running_loop()
        if not self._small:
            loop.call_soon(self._answer_small, predictor)
        self._small.append((raws, loop.create_future()))
        return self._small[-1][1]

    def _answer_small(self, predictor: Predictor) -> None:
        waiting, self._small = [each for each in self._small if not each[1].cancelled()], []
        try:
            results = self._answerer.answer(predictor, [raw for raws, _ in waiting for raw in raws])
        except Exception as failure:
            for _, future in waiting:
                future.set_exception(failure)
            return
        start = 0
        for raws, future in waiting:
            future.set_result(results[start : start + len(raws)])
            start += len(raws)

    async def _in_turn[Result](self, work: Callable[..., Result], *arguments: Any) -> Result:
        busy = 0.0

        def timed() -> Result:
            nonlocal busy
            began = time.thread_time()
            try:
                return work(*arguments)
            finally:
                busy = time.thread_time() - began

        running = asyncio.wrap_future(self._thread.submit(timed))
        self._thread.submit(lambda: time.sleep(busy))
        return await running

    async def _remember(self, remembering: Remembering, routed: Sequence[Routed]) -> None:
        loop = asyncio.get_running_loop()
        outcome: asyncio.Future[bool] = loop.create_future()

        def settle(stored: bool) -> None:
            if not outcome.done():
                outcome.set_result(stored)

        timer = loop.call_later(limits.KAFKA_SECONDS, settle, False)
        remembering.remember(routed, lambda stored: loop.call_soon_threadsafe(settle, stored))
        stored = await outcome
        timer.cancel()
        if not stored:
            message = "Kafka has not taken the query, so feedback could not find it: try again, or leave out its id"
            raise Refusal(503, "kafka_unavailable", message)


def _large(size: int) -> int:
    return size if size > limits.SMALL_BODY_BYTES else 0


def _slices(raws: list[bytes]) -> list[list[bytes]]:
    parts, size = list[list[bytes]](), 0
    for raw in raws:
        if not parts or len(parts[-1]) == _SLICE_EVENTS or size + len(raw) > _SLICE_BYTES:
            parts.append([])
            size = 0
        parts[-1].append(raw)
        size += len(raw)
    return parts
