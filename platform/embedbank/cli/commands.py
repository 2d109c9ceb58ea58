"""The `command` decorator, which adds the options that commands share: --store, --json and how to read files."""

import functools
import inspect
from collections.abc import Callable, Collection
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import embedbank as eb
from embedbank.cli.options import given, option, pairs, parse_value
from embedbank.cli.printing import console, show
from embedbank.errors import InputError, NotFoundError
from embedbank.kernels import one_off

if TYPE_CHECKING:
    import pyarrow as pa

Command = Callable[..., None]
DEFAULT_STORE = Path("feature_repo")


def _parameter(name: str, kind: object, info: typer.models.OptionInfo, default: object = None) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, info])


_STORE_OPTION = typer.Option("--store", envvar="EMBEDBANK_STORE", metavar="DIR", help="The store's folder.")
_STORE = _parameter("store", Path, _STORE_OPTION, DEFAULT_STORE)
_JSON = _parameter("json", bool, typer.Option("--json", help="Print JSON, for programs."), False)
_READING = [
    _parameter(name, kind, option(text, panel="Reading"))
    for name, kind, text in [
        ("time_format", str | None, "How times are written, such as '%d/%m/%Y %H:%M'."),
        ("null", list[str] | None, "Text that means a missing value; repeatable."),
        ("encoding", str | None, "The file's encoding, such as gbk or cp1252."),
        ("read", list[str] | None, "Another option, as NAME=VALUE: sheet, decimal, query..."),
    ]
]


@dataclass
class Call:
    """One command line: the shared options, the `reading` options by the library's names, and its own `options`."""

    folder: Path
    as_json: bool
    reading: dict[str, Any]
    options: dict[str, Any]

    def arguments(self, **changes: object) -> dict[str, Any]:
        """Return the command's own and reading options as keyword arguments for the method of the same name.

        `changes` replace or add values. A value of None is left out, so that the library's default holds.
        """
        return given(**self.options | changes) | self.reading

    @functools.cached_property
    def store(self) -> "eb.Store":
        """The store that --store names. Without that option, the working folder will do if it is a store."""
        from embedbank.storage.repository import is_store

        if self.folder != DEFAULT_STORE or self.folder.exists():
            return eb.Store(self.folder)
        if not is_store(Path()):
            raise NotFoundError(
                f"There is no store here or in ./{DEFAULT_STORE}. Name one with --store DIR or EMBEDBANK_STORE, "
                "or make one with `embedbank init DIR`."
            )
        return eb.Store(Path())

    def show(self, result: object, title: str | None = None) -> None:
        """Print a dict, a list of dicts or a table, as JSON if --json was given."""
        show(result, self.as_json, title)

    def show_or_write(self, rows: "pa.Table", out: str | None, title: str | None = None) -> None:
        """Print rows, or write them to the file that --out names and say so."""
        from embedbank.tables.exporting.files import write_table

        if out:
            write_table(rows, out)
            self.show({"rows": len(rows), "file": out})
        else:
            self.show(rows, title)

    def show_report(self, report: "eb.Report | eb.Monitoring", html: str | None) -> None:
        """Print a report, and also write its page to the file that --html names."""
        if self.as_json:
            self.show(report.to_json())
        else:
            console().print(report)
        if html:
            report.save(html)
            typer.echo(f"Wrote {html}", err=True)


def command(
    app: typer.Typer,
    name: str | None = None,
    *,
    store: bool = True,
    json: bool = True,
    reads_files: bool = False,
    short: bool = False,
) -> Callable[[Command], Command]:
    """Register a function as a command. Its first parameter is the `Call`, and Typer fills in the others.

    The command is listed under the help panel of `app`. `store`, `json` and `reads_files` say which shared options it
    takes. A `short` command makes only a few calls to kernels, and so runs under `kernels.one_off`.
    """
    shared = [*([_STORE] if store else []), *([_JSON] if json else []), *(_READING if reads_files else [])]

    def register(function: Command) -> Command:
        @functools.wraps(function)
        def run(**options: Any) -> None:
            names = set(options) - {parameter.name for parameter in _READING}
            values = {parameter.name: options.pop(parameter.name) for parameter in shared}
            reading = _reading_options(values, names) if reads_files else {}
            call = Call(values.get("store", DEFAULT_STORE), values.get("json", False), reading, options)
            with one_off() if short else nullcontext():
                function(call, **options)

        parameters = [*inspect.signature(function).parameters.values(), *shared][1:]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return app.command(name, rich_help_panel=app.rich_help_panel)(run)

    return register


def _reading_options(values: dict[str, Any], own_options: Collection[str]) -> dict[str, Any]:
    reading: dict[str, Any] = {}
    for name, text in pairs("--read", values["read"]).items():
        if name in own_options:
            raise InputError(f"{name} is an option of its own, not one for --read.")
        reading[name] = parse_value(text) if name in ("header", "skip_rows", "types") else text
    if reading:
        from embedbank.tables.reading.options import checked_reading

        checked_reading(**reading)
    return given(time_format=values["time_format"], null_values=values["null"], encoding=values["encoding"]) | reading
