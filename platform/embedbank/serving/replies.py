"""Replies in JSON and in Arrow."""

import base64
from collections.abc import Mapping

import orjson
import pyarrow as pa
from starlette.responses import Response

from embedbank.aliases import Json

ARROW = "application/vnd.apache.arrow.stream"


def example(reply: object, *, arrow: str | None = None) -> dict[int | str, Json]:
    """The `responses` of a route, for /docs: an example of its JSON, and the columns if it can answer in Arrow."""
    content: Json = {"application/json": {"example": reply}}
    if arrow:
        content[ARROW] = {"schema": {"type": "string", "format": "binary", "description": arrow}}
    return {
        200: {
            "description": "The answer. For the meaning of each field, press Schema and then Expand all.",
            "content": content,
        }
    }


def json_reply(content: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(_to_json(content), status, headers, "application/json")


def arrow_reply(table: pa.Table, about: Mapping[str, object]) -> Response:
    """`about` is what the JSON reply holds beside the rows. It goes in the schema's metadata, as JSON."""
    table = table.replace_schema_metadata(as_metadata(about))
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return Response(sink.getvalue().to_pybytes(), media_type=ARROW)


def as_metadata(about: Mapping[str, object]) -> dict[str, bytes]:
    return {"embedbank": _to_json(about)}


def _to_json(content: object) -> bytes:
    """NumPy's float32 is written with the fewest digits that read back to the same bits, and NaN as null."""
    return orjson.dumps(content, default=_as_text, option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_UTC_Z)


def _as_text(value: object) -> str:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return value.isoformat().replace("+00:00", "Z") if hasattr(value, "isoformat") else str(value)
