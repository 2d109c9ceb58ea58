"""The OpenAPI document, which /docs shows."""

from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from fastapi.routing import APIRoute

from embedbank.aliases import Json
from embedbank.serving.limits import Limits

_INTRODUCTION = Path(__file__).parent / "docs" / "introduction.md"
_HEADINGS = ["Embeddings", "Training sets", "Analysis", "Models", "Feast", "Owners", "Server"]


def openapi_document(app: FastAPI, team_routes: Iterable[APIRoute], limits: Limits) -> Json:
    """Describe the application's routes, after an introduction that has this server's own limits."""
    introduction = _INTRODUCTION.read_text().replace("BODY_BYTES", f"{limits.body_bytes:,}")
    document = get_openapi(
        title="embedbank",
        version=version("embedbank"),
        description=introduction.replace("RATE", f"{limits.rate:,g}"),
        routes=app.routes,
        tags=[{"name": heading} for heading in _HEADINGS],
    )
    for route in team_routes:  # FastAPI drops every null from the document, and so from the examples of replies.
        (operation,) = document["paths"][route.path].values()
        example = route.responses[200]["content"]["application/json"]["example"]
        operation["responses"]["200"]["content"]["application/json"]["example"] = example
    for operation in (operation for path in document["paths"].values() for operation in path.values()):
        summary, _, operation["description"] = operation["description"].partition("\n\n")
        operation["summary"] = summary.replace("`", "")
        for parameter in operation.get("parameters", ()):  # The viewer fills in only a parameter's own example.
            if examples := parameter["schema"].get("examples"):
                parameter["example"] = examples[0]
    return document
