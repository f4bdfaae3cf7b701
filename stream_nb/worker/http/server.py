"""The port's connections and paths, on an event loop in a thread of its own."""

import asyncio
import logging
import socket
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec
from aiohttp import web
from prometheus_client.exposition import choose_encoder

from stream_nb.errors import InvalidSetting
from stream_nb.serving.predictor import Predictor
from stream_nb.worker.http import limits
from stream_nb.worker.http.limits import Refusal
from stream_nb.worker.http.openapi import document
from stream_nb.worker.http.predicting import Predicting, authorise
from stream_nb.worker.runtime.stage import Context
from stream_nb.worker.settings import Http

if sys.platform == "win32":
    from asyncio import run as _run_loop
else:
    from uvloop import run as _run_loop

log = logging.getLogger(__name__)
# aiohttp logs a malformed request with its bytes, which may be users' text or the token.
_SILENT = logging.Logger("http", logging.CRITICAL + 1)
_HEADERS_FOR = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


class Probes(NamedTuple):
    """Each says what is wrong, or None if all is well. Neither may wait."""

    health: Callable[[], str | None]
    readiness: Callable[[], str | None]


class _Connections(web.Server):
    """A connection past the limit takes the place of the one that has kept the port waiting longest."""

    def __init__(self, handle: Any) -> None:
        super().__init__(
            handle, access_log=None, logger=_SILENT, auto_decompress=False, keepalive_timeout=limits.IDLE_SECONDS
        )
        # Those that are not being answered, longest waiting first.
        self._waiting: dict[object, asyncio.Transport] = {}
        self._answering: dict[object, asyncio.Transport] = {}

    @property
    def answering(self) -> int:
        return len(self._answering)

    def connection_made(self, handler: Any, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        if len(self._waiting) + len(self._answering) >= limits.MOST_CONNECTIONS:
            self._waiting.pop(next(iter(self._waiting))).abort()
        self._waiting[handler] = transport

    def connection_lost(self, handler: Any, exc: BaseException | None = None) -> None:
        super().connection_lost(handler, exc)
        self._waiting.pop(handler, None)

    def begin_answer(self, handler: object) -> None:
        if transport := self._waiting.pop(handler, None):
            self._answering[handler] = transport

    def end_answer(self, handler: object) -> None:
        transport = self._answering.pop(handler, None) or self._waiting.pop(handler, None)
        if transport and not transport.is_closing():
            self._waiting[handler] = transport


class Port:
    """It listens from when it is made until the process ends. Raises `InvalidSetting`."""

    def __init__(self, settings: Http, context: Context, probes: Probes) -> None:
        self._settings, self._metrics = settings, context.metrics
        self._probes = {"/healthz": probes.health, "/readyz": probes.readiness}
        self._openapi = msgspec.json.encode(document(settings))
        self._served = self._metrics.http_requests.labels("200")
        self._serving: tuple[Predicting, Callable[[], Predictor | None]] | None = None
        family = socket.AF_INET6 if ":" in settings.address[0] else socket.AF_INET
        try:
            listener = socket.create_server(settings.address, family=family, dualstack_ipv6=settings.address[0] == "::")
        except OSError as error:
            raise InvalidSetting(f"cannot listen on {settings.listen} ({error.strerror}): change http.listen") from None
        self.address: tuple[str, int] = listener.getsockname()[:2]
        threading.Thread(target=lambda: _run_loop(self._serve(listener)), name="http", daemon=True).start()

    def answer_with(self, predicting: Predicting, predictor: Callable[[], Predictor | None]) -> None:
        self._serving = predicting, predictor

    def drain(self, seconds: float) -> None:
        """Wait for the requests that are being answered. The worker must no longer be ready."""
        deadline = time.monotonic() + seconds
        while self._connections.answering and time.monotonic() < deadline:
            time.sleep(0.01)

    async def _serve(self, listener: socket.socket) -> None:
        self._connections = _Connections(self._handle)
        server = await asyncio.get_running_loop().create_server(self._connections, sock=listener, backlog=256)
        await server.serve_forever()

    async def _handle(self, request: web.BaseRequest) -> web.Response:
        is_prediction = request.path == "/predict"
        try:
            return await self._predict(request) if is_prediction else await self._show(request)
        except Refusal as refusal:
            failure = refusal.with_traceback(None)
        except Exception:
            log.exception("an HTTP request failed")
            failure = Refusal(500, "internal", "the worker failed to answer: see its log")
        finally:
            self._connections.end_answer(request.protocol)
        if is_prediction:
            self._metrics.http_requests.labels(failure.status).inc()
        headers = {"Allow": "POST" if is_prediction else "GET, HEAD"} if failure.status == 405 else None
        body = msgspec.json.encode(failure.body() | {"error": str(failure).encode(errors="replace").decode()})
        return _json(body, failure.status, headers or _HEADERS_FOR.get(failure.status))

    async def _predict(self, request: web.BaseRequest) -> web.Response:
        if not self._settings.predict:
            raise Refusal(404, "not_found", "/predict is off: set http.predict = true")
        if request.method != "POST":
            raise Refusal(405, "wrong_method", "/predict takes POST")
        authorise(request, self._settings.token)
        problem = self._probes["/readyz"]()
        if problem or not self._serving or not (predictor := self._serving[1]()):
            raise Refusal(503, "not_ready", problem or "starting")
        predicting = self._serving[0]
        body = await predicting.read(request)
        try:
            if self._connections.answering >= limits.MOST_REQUESTS:
                raise Refusal(503, "busy", f"{limits.MOST_REQUESTS} requests are being answered: try again")
            self._connections.begin_answer(request.protocol)
            response = _json(await predicting.respond(predictor, body))
            if len(body) > limits.SMALL_BODY_BYTES or (response.content_length or 0) > limits.SMALL_BODY_BYTES:
                await self._send_in_time(request, response)
        finally:
            predicting.release(body)
        self._served.inc()
        return response

    async def _send_in_time(self, request: web.BaseRequest, response: web.Response) -> None:
        """A caller that does not read a large answer may not keep it in memory."""
        try:
            async with asyncio.timeout(limits.BODY_SECONDS):
                await response.prepare(request)
                await response.write_eof()
        except TimeoutError, ConnectionError:
            if request.transport:
                request.transport.abort()

    async def _show(self, request: web.BaseRequest) -> web.Response:
        path = request.path
        if path not in (*self._probes, "/metrics", "/openapi.json"):
            raise Refusal(404, "not_found", "try /healthz, /readyz, /metrics or /openapi.json")
        if request.method not in ("GET", "HEAD"):
            raise Refusal(405, "wrong_method", f"{path} takes GET")
        if path == "/openapi.json":
            return _json(self._openapi)
        if path == "/metrics":
            encode, kind = choose_encoder(request.headers.get("Accept", ""))
            return web.Response(body=encode(self._metrics.registry), headers={"Content-Type": kind})
        problem = self._probes[path]()
        return web.Response(status=503 if problem else 200, text=f"{problem or 'ok'}\n")


def _json(body: bytes, status: int = 200, headers: dict[str, str] | None = None) -> web.Response:
    return web.Response(body=body, status=status, headers=headers, content_type="application/json")
