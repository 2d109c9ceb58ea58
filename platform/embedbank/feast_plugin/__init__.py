"""Plug-ins that make Feast's own calls run on embedbank's joins. A store's `feature_store.yaml` names them.

`offline`, `online`, `provider` and `registry` each implement the Feast interface of that name. `opening` leads from
Feast's objects to the store's, and `private_api` holds every use of Feast's private names.
"""

from embedbank.feast_plugin.definitions_file import definitions as definitions
from embedbank.feast_plugin.offline import EmbedbankOfflineStore as EmbedbankOfflineStore
from embedbank.feast_plugin.offline import EmbedbankOfflineStoreConfig as EmbedbankOfflineStoreConfig
from embedbank.feast_plugin.online import EmbedbankOnlineStore as EmbedbankOnlineStore
from embedbank.feast_plugin.online import EmbedbankOnlineStoreConfig as EmbedbankOnlineStoreConfig
from embedbank.feast_plugin.provider import EmbedbankProvider as EmbedbankProvider
from embedbank.feast_plugin.registry import EmbedbankRegistryStore as EmbedbankRegistryStore
