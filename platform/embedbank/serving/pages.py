"""The pages that need no key: the explorer at `/`, the API's manual at `/docs`, and the files of both."""

import re
from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.responses import FileResponse
from starlette.exceptions import HTTPException

PUBLIC = re.compile(r"/|/docs|/(?:docs|explorer)/[\w./-]+")
"""The paths of the pages."""

_FOLDER = Path(__file__).parent
_FILES = {"/": _FOLDER / "explorer" / "index.html", "/docs": _FOLDER / "docs" / "index.html"} | {
    f"/{path.relative_to(_FOLDER).as_posix()}": path
    for site in ("explorer", "docs")
    for path in (_FOLDER / site).rglob("*.*")
}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
        "form-action 'none'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}

router = APIRouter(include_in_schema=False)


@router.get("/")
@router.get("/docs")
@router.get("/docs/{path:path}")
@router.get("/explorer/{path:path}")
async def page(request: Request) -> Response:
    file = _FILES.get(request.scope["path"])
    if file is None:
        raise HTTPException(404)
    return FileResponse(file, headers=_HEADERS)
