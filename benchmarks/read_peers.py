"""What one would write by hand to read vectors: a dict in memory, a bare server over it, and two scripts.

All start from a Parquet file with the columns `user_id` and `vector`.
"""

import json
import sys
from typing import Any

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq


def matrix(table: Any) -> np.ndarray:
    return table["vector"].combine_chunks().values.to_numpy().reshape(len(table), -1)


class InMemory:
    def __init__(self, path: str) -> None:
        table = pq.read_table(path)
        self.vectors = matrix(table)
        self.rows = dict(zip(table["user_id"].to_pylist(), range(len(table)), strict=True))

    def lookup(self, keys: list[Any]) -> np.ndarray:
        return self.vectors.take([self.rows[key] for key in keys], axis=0)


def serve(path: str, port: str) -> None:
    """No keys, no checks and no metrics."""
    import fastapi
    import orjson
    import uvicorn

    app, held = fastapi.FastAPI(), InMemory(path)
    app.get("/healthz")(lambda: None)

    @app.post("/v1/embeddings/user/lookup")
    async def answer(request: fastapi.Request) -> fastapi.Response:
        vectors = held.lookup(orjson.loads(await request.body())["keys"])
        return fastapi.Response(orjson.dumps({"vectors": vectors}, option=orjson.OPT_SERIALIZE_NUMPY))

    uvicorn.run(app, host="127.0.0.1", port=int(port), access_log=False)


def lookup(path: str, key: str) -> None:
    found = pq.read_table(path, filters=pc.field("user_id") == (int(key) if key.isdigit() else key))
    print(json.dumps({"vectors": matrix(found).tolist()}))


def neighbours(path: str, key: str) -> None:
    table = pq.read_table(path)
    vectors, own = matrix(table), pc.index(table["user_id"], int(key) if key.isdigit() else key).as_py()
    scores = vectors @ vectors[own] / np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    best = np.argpartition(-scores, 11)[:11]
    print(json.dumps(table.select(["user_id"]).rename_columns(["key"]).take(best[best != own]).to_pylist()))


if __name__ == "__main__":
    {"serve": serve, "lookup": lookup, "neighbours": neighbours}[sys.argv[1]](*sys.argv[2:])
