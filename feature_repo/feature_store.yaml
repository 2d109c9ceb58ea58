# Feast, running on embedbank's joins. Nothing here depends on where this folder is.
project: embedbank
registry:
  registry_store_type: embedbank.feast_plugin.EmbedbankRegistryStore
  cache_ttl_seconds: 2
provider: embedbank.feast_plugin.EmbedbankProvider
offline_store:
  type: embedbank.feast_plugin.EmbedbankOfflineStore
online_store:
  type: embedbank.feast_plugin.EmbedbankOnlineStore
entity_key_serialization_version: 3
