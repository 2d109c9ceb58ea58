import pytest
from feast import FeatureStore

import embedbank as eb


def test_what_is_deleted_goes_from_feast_and_from_disk_and_its_numbers_are_not_used_again(store):
    def fill():
        table = store.add_features("plans", {"user_id": [1], "price": [9]}, key="user_id")
        return table.ref, store.publish("user", [1], [[1, 2]], key="user_id").ref

    assert fill() == ("plans@1", "user@1")
    for _ in range(2):
        store.training_set({"user_id": [1]}, features=["plans", "user"], save="set")
    with pytest.raises(eb.ConflictError, match="set@1 reads 'user'"):
        store.delete("embedding", "user")
    with pytest.raises(eb.InputError, match="the newest"):
        store.delete("training_set", "set@2")
    store.delete("training_set", "set@1")
    assert [manifest["ref"] for manifest in store.saved_training_sets()] == ["set@2"]

    for kind, name in (("training_set", "set"), ("embedding", "user"), ("table", "plans")):
        store.delete(kind, name)
    store.gc(older_than=0)

    assert FeatureStore(str(store.root)).list_feature_views() == []
    assert (list(store.files.folder.iterdir()), store.verify().problems) == ([], [])
    with pytest.raises(eb.NotFoundError):
        store.delete("table", "plans")
    assert fill() == ("plans@2", "user@2")
    assert [version.ref for version in store.versions("user")] == ["user@2"]
