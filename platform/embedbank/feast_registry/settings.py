"""The files that make a store a Feast repository, and what embedbank reads from them."""

import copy
import functools
import json
import os
import re
from pathlib import Path

import sqlalchemy as sa

from embedbank.aliases import Json
from embedbank.catalog import urls
from embedbank.errors import InputError
from embedbank.feast_registry import database
from embedbank.storage.disk import flush
from embedbank.storage.repository import FEAST_SETTINGS, SETTINGS, STATE, Repository

DEFINITIONS = "embedbank_views.py"
STOCK_SETTINGS = "feature_store.stock.yaml"
DEFAULT_PROJECT = "embedbank"
HOME = "embedbank_store"
"""The setting that tells the plug-ins where the store is when Feast is not started from its folder."""
_ENGINE = "sqlalchemy_config_kwargs"
"""The option of a SQL registry that Feast hands to SQLAlchemy's `create_engine`."""

_DEFINITIONS = '''\
"""The store's tables and embeddings as Feast objects, so that `feast apply` keeps them.

Declare your own objects in other files. They can use these: `from embedbank_views import usage`.
"""

from embedbank.feast_plugin import definitions

globals().update(definitions(__file__))
'''

_SETTINGS = """\
# Feast, running on embedbank's joins. embedbank keeps the two locations below up to date; the rest is yours.
project: {project}
{home_key}: {home}
registry:
  registry_type: sql
  path: {registry}
  cache_ttl_seconds: 2
provider: embedbank.feast_plugin.EmbedbankProvider
offline_store:
  type: embedbank.feast_plugin.EmbedbankOfflineStore
online_store:
  type: embedbank.feast_plugin.EmbedbankOnlineStore
entity_key_serialization_version: 3
"""

_STOCK_HEADER = "# For Feast clients without embedbank, which keeps the project and the registry's path up to date.\n"


def is_managed(root: Path) -> bool:
    """Whether embedbank looks after this folder's Feast configuration. A user's own repository is left alone."""
    return (root / DEFINITIONS).exists() or not (root / FEAST_SETTINGS).exists()


def load(path: Path) -> Json:
    """A YAML file's settings, with variables left as they are written. Empty if there is no such file."""
    try:
        return copy.deepcopy(_parse(path.read_bytes()))
    except FileNotFoundError:
        return {}
    except (TypeError, ValueError) as error:
        raise InputError(f"{path} is not a YAML mapping, so Feast cannot read it either: {error}") from error


@functools.lru_cache(maxsize=16)
def _parse(text: bytes) -> Json:
    from embedbank.documents import load_yaml

    return dict(load_yaml(text, FEAST_SETTINGS, as_feast=True) or {})


def project(store: Repository) -> str:
    """The name of the store's Feast project."""
    return os.path.expandvars(str(load(store.root / FEAST_SETTINGS).get("project", DEFAULT_PROJECT)))


def registry_options(given: Json) -> Json:
    """A configuration's registry, which may be written as a bare path."""
    options = given.get("registry") or {}
    return options if isinstance(options, dict) else {"path": options}


def stock_path(store: Repository) -> Path:
    """The configuration for clients without embedbank."""
    return (store.root if is_managed(store.root) else database.folder(store)) / STOCK_SETTINGS


def registry_location(store: Repository) -> tuple[str, dict[str, str]]:
    """The registry's URL as Feast's settings hold it, and arguments for the driver. Variables stay variables.

    Feast pastes variables into the URL, where a password would be percent-decoded and `postgres://` is refused. So
    those two go to the driver as arguments.
    """
    if store.catalog.embedded:
        return sa.URL.create("sqlite", database=str(database.sqlite_file(store))).render_as_string(), {}
    given = load(store.root / SETTINGS)["catalog"]
    if given.startswith("$") and os.path.expandvars(given).startswith("postgres://"):
        return f"{urls.DRIVER}:///?application_name=feast", {"conninfo": given}
    url, password = urls.split_password_variable(given)
    url = re.sub(r"^postgres(ql)?(\+\w+)?:", f"{urls.DRIVER}:", urls.escape_password(url))
    return url, {} if password is None else {"password": password}


def write_files(store: Repository) -> None:
    """Write the files that are missing, and point the others at the place where the store is now."""
    if is_managed(store.root):
        home = str(store.root)
        url, arguments = registry_location(store)
        new = _SETTINGS.format(project=DEFAULT_PROJECT, home_key=HOME, home=_quote(home), registry=_quote(url))
        for name, text in {DEFINITIONS: _DEFINITIONS, ".feastignore": f"{STATE}\n", FEAST_SETTINGS: new}.items():
            if not (store.root / name).exists():
                _replace(store, store.root / name, text)
        path = store.root / FEAST_SETTINGS
        given = load(path)
        registry = registry_options(given)
        if HOME in given and (given[HOME] != home or registry != _located(registry, url, arguments)):
            text = _with_value(path.read_text("utf-8"), [HOME], home)
            _replace(store, path, _with_registry(text, registry, url, arguments))
    write_stock(store)


def write_stock(store: Repository, online_store: Json | None = None) -> None:
    """Bring the stock configuration up to date, with another online store if one is given."""
    path = stock_path(store)
    before = load(path)
    settings = {
        "project": "",
        "provider": "local",
        "registry": {"registry_type": "sql", "path": "", "cache_ttl_seconds": 2},
        "offline_store": {"type": "duckdb"},
        "online_store": None,
        "entity_key_serialization_version": 3,
    } | before
    settings["project"] = project(store)
    settings["registry"] = _located(registry_options(settings), *registry_location(store))
    settings["online_store"] = online_store or settings["online_store"]
    if settings != before:
        _replace(store, path, _STOCK_HEADER + _dump(settings))


def _located(registry: Json, url: str, arguments: dict[str, str]) -> Json:
    """A registry's options with this URL and these arguments for the driver, beside any that the user gave."""
    registry = registry | {"path": url}
    if _ENGINE not in registry and not arguments:
        return registry
    engine = registry.get(_ENGINE) or {}
    held = engine.get("connect_args", {})
    users = {name: value for name, value in held.items() if name not in ("conninfo", "password")}
    return registry | {_ENGINE: engine | {"connect_args": users | arguments} if held or arguments else engine}


def _with_registry(text: str, registry: Json, url: str, arguments: dict[str, str]) -> str:
    """YAML text with the registry relocated. Comments are kept unless the driver's arguments must change too."""
    located = _located(registry, url, arguments)
    if located == registry | {"path": url}:
        return _with_value(text, ["registry", "path"], url)
    block = re.compile(r"^registry:.*\n(?:[ \t].*\n)*", re.MULTILINE)
    return block.sub(lambda _: _dump({"registry": located}), text, count=1)


def _dump(settings: Json) -> str:
    """Settings as YAML. Feast expands variables before it parses, so a password is a block, which needs no escapes."""
    import yaml

    text = yaml.safe_dump(settings, sort_keys=False, width=10_000)
    return re.sub(r"^( +)password: (\$\S+)$", r"\1password: |-\n\1  \2", text, flags=re.MULTILINE)


def _quote(value: str) -> str:
    """Quote text as ASCII YAML, because Feast opens its settings in the locale's encoding."""
    return re.sub(r"[^ -~]", lambda match: f"\\U{ord(match[0]):08x}", json.dumps(value, ensure_ascii=False))


def _with_value(text: str, keys: list[str], value: str) -> str:
    """YAML text with one value changed, and its comments and layout kept."""
    import yaml

    node: yaml.Node = yaml.compose(text)  # type: ignore[assignment]
    for key in keys:
        children = {name.value: child for name, child in node.value} if isinstance(node, yaml.MappingNode) else {}
        if key not in children:
            return text
        node = children[key]
    return text if node.value == value else text[: node.start_mark.index] + _quote(value) + text[node.end_mark.index :]


def _replace(store: Repository, path: Path, text: str) -> None:
    """Write a file in one step, keeping its permissions. An unchanged file is not touched."""
    if path.exists() and path.read_text("utf-8") == text:
        return
    with store.files.scratch() as scratch:
        new = scratch / path.name
        new.write_text(text, "utf-8")
        if path.exists():
            new.chmod(path.stat().st_mode)
        flush(new)
        new.replace(path)
