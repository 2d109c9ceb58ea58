import httpx
import pytest

import embedbank as eb
from tests.operations import crowd
from tests.servers import wait_until


def test_four_writers_and_a_loaded_server(tmp_path, catalog_url):
    assert crowd.run(tmp_path, 2, catalog_url)["writes"] >= 2 * (1 + crowd.WRITERS)


def test_work_resumes_when_postgres_returns(tmp_path, postgres_server, postgres_url):
    store = eb.Store.create(tmp_path / "store", catalog=postgres_url.replace("test@", "test:secret@"))
    headers = {"Authorization": f"Bearer {store.add_team('growth')}"}
    crowd.write_once(store, 1)
    with crowd.serving(store.root, workers=1) as url:

        def lookup(ref):
            return httpx.post(f"{url}/v1/embeddings/{ref}/lookup", json={"keys": [0]}, headers=headers, trust_env=False)

        assert lookup("user").json()["version"] == 1
        with postgres_server.stopped():
            for attempt in (lambda: crowd.write_once(store, 2), store.gc, store.verify, lambda: eb.Store(store.root)):
                with pytest.raises(eb.CatalogError, match=f"catalog at .*127.0.0.1:{postgres_server.port}") as caught:
                    attempt()
                assert "secret" not in str(caught.value)
            refused = lookup("user@1")
            assert (refused.status_code, "secret" in refused.text) == (503, False)
        assert crowd.write_once(store, 3) == 2
        wait_until(lambda: lookup("user").json().get("version") == 2, "The new version")
        assert lookup("user@1").json()["vectors"] == [[1] * 8]
