"""Large replies: made in a thread, sent in small pieces between other requests, and few at a time for each team."""

import asyncio
import io
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

import pyarrow as pa
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from embedbank.serving import limits
from embedbank.serving.call import TeamCall
from embedbank.serving.replies import ARROW, as_metadata

Pieces = list[bytes | pa.Buffer]
"""An Arrow stream, whose large pieces are the table's own buffers."""

_BATCH_ROWS = 1 << 16
"""A reader that streams the reply holds this many rows at a time."""
_SEND_BYTES = 1 << 20
"""Sending this much holds the event loop, and so any lookup, for under a millisecond."""


def arrow_pieces(columns: Mapping[str, pa.Array], about: Mapping[str, object]) -> Pieces:
    """Write columns as an Arrow stream without copying them. `about` is as for `arrow_reply`."""
    rows = pa.record_batch(dict(columns), metadata=as_metadata(about))
    sink = _Collector()
    with pa.ipc.new_stream(sink, rows.schema) as writer:
        for start in range(0, max(1, len(rows)), _BATCH_ROWS):  # Even an empty batch carries its dictionaries.
            writer.write_batch(rows.slice(start, _BATCH_ROWS))
    return sink.pieces


class _Collector(io.RawIOBase):
    """A file that keeps the objects that are written to it."""

    def __init__(self) -> None:
        self.pieces: Pieces = []

    def writable(self) -> bool:
        return True

    def write(self, piece: bytes | pa.Buffer) -> int:
        self.pieces.append(piece)
        return len(piece)


class BulkReply(Response):
    """Runs `answer` when it is the team's turn, and keeps the turn until the reply is sent and its memory is free.

    Nothing is sent before `answer` has returned, so an error still gets its status.
    """

    def __init__(self, call: TeamCall, answer: Callable[[], Response | Pieces]) -> None:
        super().__init__()
        self._call = call
        self._answer = answer

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        live = self._call.live
        async with live.bulk_turns.take(self._call.team):
            reply = await live.run_checking_grants(self._call.team, self._answer)
            if isinstance(reply, Response):
                await reply(scope, receive, send)
            else:
                with suppress(TimeoutError):  # The server closes a connection whose reply was left unfinished.
                    await _send_pieces(reply, send)


async def _send_pieces(pieces: Pieces, send: Send) -> None:
    headers = [(b"content-type", ARROW.encode()), (b"content-length", b"%d" % sum(map(len, pieces)))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    for part in _parts(pieces):
        async with asyncio.timeout(limits.STALLED_SECONDS):
            await send({"type": "http.response.body", "body": part, "more_body": True})
        await asyncio.sleep(0)  # `send` lets other requests in only when the socket is full.
    await send({"type": "http.response.body", "body": b""})


def _parts(pieces: Pieces) -> Iterator[memoryview]:
    for piece in pieces:
        for start in range(0, len(piece), _SEND_BYTES):
            yield memoryview(piece)[start : start + _SEND_BYTES]
