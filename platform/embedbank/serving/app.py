"""The ASGI application."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import FileResponse, PlainTextResponse
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from embedbank.errors import EmbedbankError
from embedbank.lifecycle.usage import Meter, metering, read_usage
from embedbank.serving import browsing, embeddings, limits, online, predictions
from embedbank.serving.guard import Call, Guard
from embedbank.serving.live import Live
from embedbank.serving.metrics import Metrics
from embedbank.serving.replies import ARROW, EXPECTED, error_reply, json_reply
from embedbank.serving.routing import posts_of
from embedbank.storage.repository import Repository

_PAGES = {path.name: path for path in (Path(__file__).parent / "explorer").iterdir()}
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
_SAVE_SECONDS = 1.0
_ABOUT = (
    "Send a team's key as `Authorization: Bearer KEY`. Lookup, neighbours and predict also answer in Arrow, "
    f"for `Accept: {ARROW}`. An error is an object with `error` and `detail`."
)


def create_app(store: Repository, settings: limits.Limits, warmed: Callable[[], None] = lambda: None) -> ASGIApp:
    """The API and the explorer over one store. `warmed` is called once its models are loaded."""
    resources = ExitStack()
    meter, live = resources.enter_context(metering(store)), Live(store)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with resources:
            saving = asyncio.create_task(_keep_saving(meter))
            warming = live.warming = asyncio.create_task(asyncio.to_thread(predictions.warm_up, store))
            warming.add_done_callback(lambda _: warmed())
            yield
            saving.cancel()
            warming.cancel()
            _save(meter)

    app = _Api(
        title="embedbank",
        version=version("embedbank"),
        description=_ABOUT,
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        exception_handlers=dict.fromkeys(EXPECTED, _refuse),
    )
    routers = [module.router for module in (embeddings, browsing, predictions, online)]
    for router in routers:
        app.include_router(router)

    @app.get("/healthz", openapi_extra={"security": []})
    async def healthz() -> Response:
        """Whether the server is running."""
        return json_reply({"status": "ok"})

    @app.get("/metrics", response_class=PlainTextResponse, openapi_extra={"security": [{}, {"key": []}]})
    async def metrics(request: Request) -> Response:
        """Totals for Prometheus. With a key, also that team's usage; with a monitor's key, every team's."""
        call: Call | None = request.scope.get("call")

        def collect() -> Response:
            _save(meter)
            return Metrics(read_usage(store), call.team if call else None).reply()

        return await asyncio.to_thread(collect)

    @app.get("/", include_in_schema=False)
    @app.get("/docs", include_in_schema=False)
    @app.get("/explorer/{name}", include_in_schema=False)
    async def page(request: Request) -> Response:
        name = request.path_params.get("name") or ("docs.html" if request.scope["path"] == "/docs" else "index.html")
        if name not in _PAGES:
            raise HTTPException(404)
        return FileResponse(_PAGES[name], headers=_PAGE_HEADERS)

    posts = [post for router in routers for post in posts_of(router)]
    return Guard(app, posts, live=live, meter=meter, limits=settings)


class _Api(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """The guard checks keys before FastAPI sees a request, so FastAPI must be told of them."""
        document = super().openapi()
        document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        return document | {"security": [{"key": []}]}


async def _refuse(_: Request, error: Exception) -> Response:
    return error_reply(error)


async def _keep_saving(meter: Meter) -> None:
    while True:
        await asyncio.sleep(_SAVE_SECONDS)
        await asyncio.to_thread(_save, meter)


def _save(meter: Meter) -> None:
    try:
        meter.save()
    except EmbedbankError as error:  # A full disk costs the counts, not the service.
        logging.getLogger("uvicorn.error").warning("%s", error)
