"""Opens the store, table or embedding behind a Feast configuration or feature view."""

from pathlib import Path

from feast import FeatureView, RepoConfig

from embedbank.embeddings.releases import open_release
from embedbank.errors import InputError
from embedbank.feast_registry import foreign, settings, views
from embedbank.feast_registry.messages import Proto, message
from embedbank.joins.views import EmbeddingView, TableView, key_columns
from embedbank.store import Store
from embedbank.tables.revisions import open_table


def store_of(config: RepoConfig) -> Store:
    """The store of a configuration. It is opened once, and kept in an attribute of ours on the configuration."""
    if (store := getattr(config, "_embedbank", None)) is None:
        folder = config.repo_path
        named = getattr(config, settings.HOME, None)
        # A copied store's own folder wins over the place that its settings still name.
        if named and not (folder and (Path(folder) / settings.DEFINITIONS).exists()):
            folder = named
        if folder is None:
            raise InputError("This Feast configuration does not say where the store is. Set its repo_path.")
        store = config._embedbank = Store(folder)
    return store


def own_ref(view: FeatureView) -> str | None:
    """The table or embedding behind a view. None for a view that the user declared."""
    return view.tags[views.REF_TAG] if view.tags.get(views.MARK_TAG) == views.mark(view.name) else None


def spec_of(view: FeatureView) -> Proto:
    """A view's `FeatureViewSpec`, as the message that `feast_registry` reads."""
    return message("FeatureView").FromString(FeatureView.to_proto(view).SerializeToString()).spec


def can_join(view: FeatureView) -> bool:
    """Whether embedbank can read the view's source."""
    return isinstance(view, FeatureView) and (own_ref(view) is not None or foreign.obstacle(spec_of(view)) is None)


def key_columns_of(view: FeatureView) -> dict[str, str]:
    """For each of a view's keys, the column of a request that holds it."""
    return key_columns((column.name for column in view.entity_columns), view.projection.join_key_map)


def open_view(store: Store, view: FeatureView, *, known_when_created: bool) -> TableView | EmbeddingView:
    """A view's rows as they are now, however old the client's copy of the registry is."""
    if not isinstance(view, FeatureView):
        raise InputError(f"{view.name!r} has no source to read. Leave out write_to_online_store: it then runs on read.")
    if (ref := own_ref(view)) is None:
        table = foreign.table_of(store, spec_of(view), known_when_created=known_when_created, exact=True)
        return TableView(table, table.definition.keys)
    if view.tags[views.KIND_TAG] == "embedding":
        return EmbeddingView(open_release(store, ref))
    table = open_table(store, ref)
    by = tuple(key_columns_of(view))
    if table.definition.kind == "features" and by != table.definition.keys:
        raise InputError(f"Table {ref!r} has other keys now. Call refresh_registry(), and give its new keys.")
    return TableView(table, by)
