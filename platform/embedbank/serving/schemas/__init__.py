"""The bodies of requests and replies. Each module has those of the module of its name in `routes`.

Requests are pydantic models, which check them. Replies are TypedDicts, which mypy checks and orjson writes directly,
NumPy arrays included. Both make the OpenAPI document, so every field has a description. `common` has the shared fields.
"""
