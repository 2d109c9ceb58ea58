"""Plug-ins that make Feast's own calls run on embedbank's joins. A store's `feature_store.yaml` names them."""

from embedbank.feast_plugin.declared import definitions
from embedbank.feast_plugin.offline import EmbedbankOfflineStore, EmbedbankOfflineStoreConfig
from embedbank.feast_plugin.online import EmbedbankOnlineStore, EmbedbankOnlineStoreConfig
from embedbank.feast_plugin.provider import EmbedbankProvider
from embedbank.feast_plugin.registry import EmbedbankRegistryStore

__all__ = [
    "EmbedbankOfflineStore",
    "EmbedbankOfflineStoreConfig",
    "EmbedbankOnlineStore",
    "EmbedbankOnlineStoreConfig",
    "EmbedbankProvider",
    "EmbedbankRegistryStore",
    "definitions",
]
