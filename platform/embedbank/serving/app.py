"""The ASGI application."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager
from functools import cache

from fastapi import FastAPI, Request, Response
from fastapi.responses import PlainTextResponse
from fastapi.routing import APIRoute
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.types import ASGIApp

from embedbank.aliases import Json
from embedbank.errors import EmbedbankError
from embedbank.lifecycle.usage import Meter, metering, read_usage
from embedbank.serving import pages
from embedbank.serving.error_replies import EXPECTED, error_reply, log
from embedbank.serving.limits import Limits
from embedbank.serving.live import LiveStore
from embedbank.serving.metrics import UsageCollector
from embedbank.serving.middleware import TeamMiddleware
from embedbank.serving.openapi import openapi_document
from embedbank.serving.replies import example, json_reply
from embedbank.serving.routes import (
    analysis,
    browsing,
    entities,
    export,
    lookups,
    online,
    predictions,
    readers,
    search,
    training_sets,
)
from embedbank.serving.schemas.common import HealthReply
from embedbank.storage.repository import Repository

_ROUTERS = [
    module.router
    for module in (
        browsing,
        lookups,
        search,
        export,
        training_sets,
        entities,
        analysis,
        predictions,
        online,
        readers,
    )
]
_SAVE_SECONDS = 1.0
_METRICS_EXAMPLE = 'embedbank_requests_total{route="lookup",status="200"} 1520.0'


def create_app(store: Repository, limits: Limits, warmed: Callable[[], None] = lambda: None) -> ASGIApp:
    """The API and the explorer over one store. `warmed` is called once its models are loaded."""
    resources = ExitStack()
    meter = resources.enter_context(metering(store))
    live = LiveStore(store)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with resources:
            saving = asyncio.create_task(_keep_saving(meter))
            live.warming = asyncio.create_task(asyncio.to_thread(predictions.warm_up, store))
            searches = asyncio.create_task(_warm_searches(live))
            searches.add_done_callback(lambda _: warmed())
            yield
            saving.cancel()
            searches.cancel()
            live.warming.cancel()
            _save(meter)

    app = FastAPI(
        lifespan=lifespan,
        openapi_url=None,
        redirect_slashes=False,
        exception_handlers=dict.fromkeys(EXPECTED, _refuse),
    )
    for router in [*_ROUTERS, pages.router]:
        app.include_router(router)

    @app.get("/health", include_in_schema=False)
    @app.get("/healthz", tags=["Server"], response_model=HealthReply, responses=example({"status": "ok"}))
    async def healthz() -> Response:
        """Whether the server is running. `/health`, which Feast's server has, gives the same answer."""
        return json_reply({"status": "ok"})

    @app.get(
        "/metrics",
        tags=["Server"],
        response_class=PlainTextResponse,
        responses={200: {"content": {"text/plain": {"example": _METRICS_EXAMPLE}}}},
        openapi_extra={"security": [{}, {"key": []}]},
    )
    def metrics(request: Request) -> Response:
        """Totals for Prometheus. With a key, also that team's usage; with a monitor's key, every team's."""
        _save(meter)
        call = request.scope.get("call")
        collector = UsageCollector(read_usage(store), call.team if call else None)
        return Response(generate_latest(collector), media_type=CONTENT_TYPE_LATEST)

    routes = [route for router in _ROUTERS for route in router.routes if isinstance(route, APIRoute)]

    @cache
    def document() -> Json:
        return openapi_document(app, routes, limits)

    @app.get("/openapi.json", include_in_schema=False)
    def openapi() -> Response:
        return json_reply(document())

    return TeamMiddleware(app, [route for route in routes if route.methods == {"POST"}], live, meter, limits)


async def _refuse(_: Request, error: Exception) -> Response:
    return error_reply(error)


async def _warm_searches(live: LiveStore) -> None:
    """This can take long, so predictions wait only for the models, which load first."""
    if live.warming:
        await live.warming
    await asyncio.to_thread(search.warm_up, live.store)


async def _keep_saving(meter: Meter) -> None:
    while True:
        await asyncio.sleep(_SAVE_SECONDS)
        await asyncio.to_thread(_save, meter)


def _save(meter: Meter) -> None:
    try:
        meter.save()
    except EmbedbankError as error:  # A full disk costs the counts, not the service.
        log.warning("%s", error)
