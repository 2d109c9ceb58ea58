"""What all commands share: the store and JSON options, and printing."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from embedbank.errors import InputError, NotFoundError, shown

if TYPE_CHECKING:
    from embedbank.store import Store

DEFAULT_STORE = Path("feature_repo")
MAX_SHOWN = 200
"""A terminal gets this many rows of a table. `--json` gives all."""

StoreOption = Annotated[
    Path, typer.Option("--store", envvar="EMBEDBANK_STORE", metavar="DIR", help="The store's folder.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")]


def option(help: str, *names: str, panel: str | None = None) -> Any:
    """An option whose default is the library's, and so is not shown."""
    return typer.Option(*names, help=help, rich_help_panel=panel, show_default=False)


Owner = Annotated[str | None, option("The team that owns it.")]
Out = Annotated[Path | None, option("A .parquet, .csv, .tsv or .jsonl file to write.", "--out", "-o")]
Force = Annotated[
    bool, typer.Option("--force", help="Go ahead even if a following model or a granted team would suffer.")
]


def open_store(path: Path) -> "Store":
    """The store at `path`. Without `--store`, the working folder will do if it is one."""
    from embedbank.storage.repository import is_store
    from embedbank.store import Store

    if path == DEFAULT_STORE and not path.exists() and not is_store(path := Path()):
        raise NotFoundError(
            f"There is no store here or in ./{DEFAULT_STORE}. Name one with --store DIR or EMBEDBANK_STORE, "
            "or make one with `embedbank init DIR`."
        )
    return Store(path)


def given(**options: Any) -> dict[str, Any]:
    """The options that the user set, so that the library's own defaults hold for the rest."""
    return {name: value for name, value in options.items() if value is not None and value != []}


def pairs(option: str, texts: Sequence[str] | None) -> dict[str, str]:
    """The values of a repeated option such as `--map user_id=buyer_id`."""
    if bad := [text for text in texts or () if "=" not in text]:
        raise InputError(f"{option} takes NAME=VALUE; got {bad[0]!r}.")
    return dict(text.split("=", 1) for text in texts or ())


def parse_value(text: str | None) -> Any:
    """A number, list or mapping typed on the command line, in YAML's syntax."""
    from embedbank.documents import load_yaml

    return None if text is None else load_yaml(text, f"The value {shown(text)}")


def show(result: Any, as_json: bool, title: str | None = None) -> None:
    """Print a dict, a list of dicts, or an Arrow or pandas table: as JSON, or as a table for people."""
    if hasattr(result, "to_dict"):
        import pyarrow as pa

        result = pa.Table.from_pandas(result, preserve_index=False)
    count = len(result)
    if hasattr(result, "to_pylist"):
        result = (result if as_json else result.slice(0, MAX_SHOWN)).to_pylist()
    if as_json:
        import orjson

        options = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS | orjson.OPT_APPEND_NEWLINE
        sys.stdout.write(orjson.dumps(result, default=str, option=options).decode())
    else:
        _print_table(result, count, title)


def _print_table(result: Any, count: int, title: str | None) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, show_header=not isinstance(result, Mapping))
    if isinstance(result, Mapping):
        for name, value in result.items():
            table.add_row(Text(str(name), "bold"), Text(_cell(value), overflow="fold"))
    else:
        rows = result[:MAX_SHOWN]
        columns = list(dict.fromkeys(name for row in rows for name in row))
        for name in columns:
            numbers = all(isinstance(row.get(name), int | float | None) for row in rows)
            table.add_column(Text(_cell(name)), justify="right" if numbers else "left", overflow="fold")
        for row in rows:
            table.add_row(*(Text(_cell(row.get(name))) for name in columns))
    console = Console(width=None if sys.stdout.isatty() else 200)
    if title:
        console.print(Text(title, "bold"))
    console.print(table if count else "None.")
    if count > MAX_SHOWN and not isinstance(result, Mapping):
        console.print(f"... and {count - MAX_SHOWN:,} more rows; --json gives all.", highlight=False)


def _cell(value: Any) -> str:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1e4 else f"{value:.4g}"
    if isinstance(value, list | tuple):
        return ", ".join(map(_cell, value[:8])) + (f", ... ({len(value)} in all)" if len(value) > 8 else "")
    if isinstance(value, Mapping):
        return ", ".join(f"{name}: {_cell(item)}" for name, item in value.items())
    return "" if value is None else "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in str(value))
