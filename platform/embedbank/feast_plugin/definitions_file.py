"""The Feast objects that a store's `embedbank_views.py` declares, so that `feast apply` keeps them."""

from pathlib import Path

from feast import Entity, FeatureView
from feast.protos.feast.core.Entity_pb2 import Entity as EntityProto
from feast.protos.feast.core.FeatureView_pb2 import FeatureView as FeatureViewProto

from embedbank.errors import ConflictError
from embedbank.feast_registry import database, settings, views
from embedbank.storage.repository import FEAST_SETTINGS
from embedbank.store import Store


def definitions(file: str) -> dict[str, FeatureView | Entity]:
    """Return a store's tables and embeddings as Feast objects.

    Args:
        file: A file in the store's root folder.

    Returns:
        The views and their entities by name, with '_' in place of '-'.

    Raises:
        ConflictError: The store was moved or copied, and Feast has read its outdated settings.
    """
    root = Path(file).resolve().parent
    home = settings.load(root / FEAST_SETTINGS).get(settings.HOME, root)
    store = Store(root)
    if Path(home) != root:
        # Feast read its configuration before it came here, and would go on to change the original's registry.
        raise ConflictError(f"This store came from {home}. It now points to {root}: run the command again.")
    project = settings.project(store)
    with database.connect(store) as db:
        held = database.read(db, database.VIEWS, project)
        entities = database.read(db, database.ENTITIES, project)
    found = {}
    for name, proto in held.items():
        if views.is_ours(name, proto):
            found[name] = FeatureView.from_proto(FeatureViewProto.FromString(proto))
            found |= {key: Entity.from_proto(EntityProto.FromString(entities[key])) for key in found[name].entities}
    return {name if name.replace("-", "_") in found else name.replace("-", "_"): item for name, item in found.items()}
