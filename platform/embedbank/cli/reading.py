"""The options of every command that reads a file."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

from embedbank.cli.common import given, option, pairs, parse_value
from embedbank.errors import InputError

PANEL = "Reading"
Zone = Annotated[str | None, option("The zone of times that have none, such as Europe/Paris.", panel=PANEL)]
_OPTIONS = {
    "time_format": Annotated[str | None, option("How times are written, such as '%d/%m/%Y %H:%M'.", panel=PANEL)],
    "null": Annotated[list[str] | None, option("Text that means a missing value; repeatable.", panel=PANEL)],
    "encoding": Annotated[str | None, option("The file's encoding, such as gbk or cp1252.", panel=PANEL)],
    "read": Annotated[list[str] | None, option("Another option, as NAME=VALUE: sheet, decimal, query...", panel=PANEL)],
}


def reads_files(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the reading options. It gets them in its `**reading`, named as the library takes them."""

    @functools.wraps(command)
    def run(*, time_format: Any, null: Any, encoding: Any, read: Any, **own: Any) -> None:
        others = pairs("--read", read).items()
        reading: dict[str, Any] = {
            name: parse_value(text) if name in ("skip_rows", "types") else text for name, text in others
        }
        if clash := reading.keys() & own.keys():
            raise InputError(f"{min(clash)} is an option of its own, not one for --read.")
        if reading:
            from embedbank.tables.reading.options import checked_reading

            checked_reading(**reading)
        command(**own, **given(time_format=time_format, null_values=null, encoding=encoding) | reading)

    *own, _ = inspect.signature(command).parameters.values()
    keyword = inspect.Parameter.KEYWORD_ONLY
    added = [inspect.Parameter(name, keyword, default=None, annotation=kind) for name, kind in _OPTIONS.items()]
    run.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *added)}
    return run
