"""Writes rows to Redis in the layout of Feast's own Redis online store.

Feast keeps a hash for each entity. A view has a field in it for each feature, and one for the row's time.
Commands are packed a column at a time, for the speed that `wire_format` reports.
"""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from embedbank import progress
from embedbank.aliases import Int64s, Json
from embedbank.errors import EmbedbankError, InputError, require
from embedbank.feast_registry import wire_format
from embedbank.storage.packing import pack_table, unpack_table

if TYPE_CHECKING:
    from redis.connection import Connection

_Command: TypeAlias = list[pa.Array | bytes | str | int]
"""A Redis command. An array stands for one argument for each of its rows."""

BATCH = 2000
"""Rows in one command. This and the next are round numbers, not tuned ones."""
_IN_FLIGHT = 4
"""Commands that may be sent before the first one's reply is read."""
_ROW_BYTES = 48
"""An estimate of what a row adds to its key and values: its time, and the protocol's framing."""
TRANSACTION_BYTES = 2**30
"""Redis's default `client-query-buffer-limit`, which also bounds the commands that wait in a transaction."""

# A row that we wrote holds its time twice. Where the two differ, another client has written since, and its row is
# kept if it is the newer. Our own rows are always replaced, so corrections, replaced tables and rollbacks land.
_WRITE = """
local function instant(message)
  local fields, at = {0, 0}, 1
  while at <= #message do
    local field, value, complement, scale = string.byte(message, at) / 8, 0, 0, 1
    repeat
      at = at + 1
      local byte = string.byte(message, at)
      if scale < 2^63 then
        value, complement = value + byte % 128 * scale, complement + (127 - byte % 128) * scale
      else
        value = -complement - 1
      end
      scale = scale * 128
    until byte < 128
    fields[field], at = value, at + 1
  end
  return fields[1], fields[2]
end
local function later(one, other)
  local seconds, nanos = instant(one)
  local other_seconds, other_nanos = instant(other)
  return seconds > other_seconds or (seconds == other_seconds and nanos > other_nanos)
end
local time, ours, features, rows, written = ARGV[1], ARGV[2], tonumber(ARGV[3]), #KEYS, 0
local ttl, overwrite = tonumber(ARGV[#ARGV - 1]), ARGV[#ARGV] == '1'
local fields = {time, '', ours, ''}
for feature = 1, features do fields[2 * feature + 3] = ARGV[3 + feature] end
for row = 1, rows do
  local at = 3 + features + row
  local held = redis.call('HMGET', KEYS[row], time, ours)
  if overwrite or not held[1] or held[1] == held[2] or not later(held[1], ARGV[at]) then
    fields[2], fields[4] = ARGV[at], ARGV[at]
    for feature = 1, features do fields[2 * feature + 4] = ARGV[at + feature * rows] end
    for first = 1, #fields, 4000 do
      redis.call('HSET', KEYS[row], unpack(fields, first, math.min(first + 3999, #fields)))
    end
    if ttl > 0 then redis.call('EXPIRE', KEYS[row], ttl) end
    written = written + 1
  end
end
return written
"""

_REMOVE = """
local removed = 0
for _, key in ipairs(KEYS) do
  local held = redis.call('HMGET', key, ARGV[1], ARGV[2])
  if held[1] and held[1] == held[2] then
    for _, field in ipairs(ARGV) do redis.call('HDEL', key, field) end
    removed = removed + 1
  end
end
return removed
"""


@dataclass(frozen=True)
class ViewSnapshot:
    """A view's value for every key that has one."""

    view: str
    keys: dict[str, pa.Array]
    features: dict[str, pa.Array]
    times: Int64s


class WriteSettings(NamedTuple):
    """The settings of Feast's Redis store that bear on writes. Its others concern reads, or clusters."""

    key_ttl_seconds: int = 0
    skip_dedup: bool = False


@dataclass(frozen=True)
class Materialized:
    """What `Store.materialize` did for one feature view.

    Attributes:
        view: The view's name.
        written: How many keys were written.
        kept: How many keys were left alone, because another client had put a newer row in Redis.
        removed: How many keys were removed, because they no longer have a value.
    """

    view: str
    written: int
    kept: int
    removed: int


def connection_options(address: str) -> Json:
    """The options in Feast's connection string.

    >>> connection_options("localhost:6379,db=1,ssl=true")
    {'host': 'localhost', 'port': 6379, 'db': 1, 'ssl': True}
    """
    node, *rest = address.split(",")
    host, _, port = node.partition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 2**16 and all("=" in option for option in rest)):
        raise InputError("Give one Redis server as Feast does: HOST:PORT, then any options, as in ',db=1,ssl=true'.")
    options: Json = {"host": host, "port": int(port)}
    for name, _, value in (option.partition("=") for option in rest):
        try:
            options[name] = json.loads(value)
        except ValueError:
            options[name] = value
    return options


@contextmanager
def connect(address: str) -> Iterator["Connection"]:
    """Open one connection. It never reconnects by itself, which would silently end a transaction."""
    redis = require("redis", "redis")
    options = {"socket_connect_timeout": 10, "socket_timeout": 120} | connection_options(address)
    where = f"Redis at {options['host']}:{options['port']}"
    try:
        client = redis.Redis(**options)
    except TypeError as error:
        raise InputError(f"The connection string for {where} has an unknown option: {error}.") from error
    client.set_retry(redis.retry.Retry(redis.backoff.NoBackoff(), 0))
    try:
        with client:
            yield client.connection_pool.get_connection()
    except redis.RedisError as error:
        raise EmbedbankError(
            f"{where} cannot be used: {str(error).rstrip('.')}. "
            "Run materialize again when it is back; nothing else needs repair."
        ) from error


def field(view: str, feature: str) -> bytes:
    """The name under which an entity's hash holds a feature."""
    import mmh3

    return mmh3.hash(f"{view}:{feature}", signed=False).to_bytes(4, "little")


def ledger_key(project: str, view: str) -> str:
    """The key of a view's ledger. Each item of that list is a packed table of the Redis keys that we wrote."""
    return f"embedbank:{project}:{view}:keys"


def write(
    connection: "Connection", project: str, rows: ViewSnapshot, settings: WriteSettings, *, atomic: bool
) -> Materialized:
    """Make Redis hold these rows for the view, and no others of ours. If `atomic`, readers see all or none.

    A list in Redis, the ledger, records the keys before they are written, so a later run finds those to remove.
    """
    fields = [field(rows.view, name) for name in rows.features]
    stamps = [f"_ts:{rows.view}", f"_eb:{rows.view}"]
    ledger = ledger_key(project, rows.view)
    keys = wire_format.entity_keys(rows.keys, project)
    if atomic:
        _check_fits(connection, rows, keys)
    connection.send_command("LRANGE", ledger, 0, -1)
    recorded = connection.read_response()
    before = pa.chunked_array([part for item in recorded for part in unpack_table(item)["key"].chunks], keys.type)
    dropped = before.filter(pc.invert(pc.is_in(before, keys))).unique()

    def commands() -> Iterator[_Command]:
        with progress.task(f"Materializing {rows.view}", total=len(keys)) as advance:
            for start in range(0, len(keys), BATCH):
                part = slice(start, start + BATCH)
                columns = [keys[part], wire_format.timestamps(rows.times[part])]
                columns += [wire_format.encode(column[part]) for column in rows.features.values()]
                yield ["RPUSH", ledger, _pack(columns[0])]
                arguments = [*stamps, len(fields), *fields, *columns[1:], *map(int, settings)]
                yield ["EVAL", _WRITE, len(columns[0]), columns[0], *arguments]
                advance(len(columns[0]))
        for start in range(0, len(dropped), BATCH):
            batch = dropped[start : start + BATCH]
            yield ["EVAL", _REMOVE, len(batch), batch, *stamps, *fields]
        yield ["LTRIM", ledger, len(recorded), -1]

    replies = _exchange(connection, commands(), atomic=atomic)
    writes = 2 * math.ceil(len(keys) / BATCH)  # Each batch has two replies, of which the second counts its rows.
    written = sum(replies[1:writes:2])
    return Materialized(rows.view, written, len(keys) - written, sum(replies[writes:-1]))


def _check_fits(connection: "Connection", rows: ViewSnapshot, keys: pa.Array) -> None:
    """Refuse a transaction that Redis would end, much later, by closing the connection."""
    size = keys.nbytes + sum(column.nbytes for column in rows.features.values()) + _ROW_BYTES * len(keys)
    if size <= TRANSACTION_BYTES:
        return
    connection.send_command("CONFIG", "GET", "client-query-buffer-limit")
    with suppress(require("redis", "redis").ResponseError):  # Hosted servers do not tell.
        if size > int(connection.read_response()[1]):
            raise InputError(
                f"{rows.view} goes to Redis in one transaction of about {size / 2**20:,.0f} MB, so that readers "
                "see all of it or none. Raise Redis's client-query-buffer-limit above that."
            )


def _exchange(connection: "Connection", commands: Iterator[_Command], *, atomic: bool) -> list[int]:
    """Send commands and return their replies. The next batch is encoded while Redis works on the last."""
    if atomic:
        connection.send_command("MULTI")
        connection.read_response()
    replies: list[int] = []
    sent = 0
    for sent, command in enumerate(commands, 1):
        packed = _packed(command)
        if sent > _IN_FLIGHT:
            replies.append(connection.read_response())
        connection.send_packed_command([packed])
    replies += [connection.read_response() for _ in range(sent - len(replies))]
    if atomic:
        connection.send_command("EXEC")
        replies = connection.read_response()
    for reply in replies:
        if isinstance(reply, Exception):
            raise reply
    return replies


def _packed(command: _Command) -> bytes:
    """A command in Redis's protocol."""
    parts = []
    count = 0
    for argument in command:
        if isinstance(argument, pa.Array):
            lengths = pc.binary_length(argument).cast(pa.large_string()).cast(pa.large_binary())
            parts.append(wire_format.contents(wire_format.join(b"$", lengths, b"\r\n", argument, b"\r\n")))
            count += len(argument)
        else:
            data = argument if isinstance(argument, bytes) else str(argument).encode()
            parts.append(b"$%d\r\n%b\r\n" % (len(data), data))
            count += 1
    return b"".join([b"*%d\r\n" % count, *parts])


def _pack(keys: pa.Array) -> bytes:
    """Keys as one compressed item of the ledger."""
    return pack_table(pa.table({"key": keys}))
