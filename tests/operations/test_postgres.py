"""What a catalog on PostgreSQL may assume of its URL and its database: nothing."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

import embedbank as eb
from embedbank.catalog.urls import parse_url

PASSWORDS = ["p%41x", "left@right", "a:b/c?d#e", 'it\'s "x" \\ {y}: #z', "12345"]


def run(url, statement):
    with sa.create_engine(url, poolclass=sa.NullPool, isolation_level="AUTOCOMMIT").connect() as db:
        result = db.exec_driver_sql(statement)
        return result.all() if result.returns_rows else None


def feast_clients(store):
    from feast import FeatureStore

    files = ("feature_store.yaml", "feature_store.stock.yaml")
    return [FeatureStore(str(store.root), fs_yaml_file=store.root / file) for file in files]


@pytest.mark.parametrize("password", PASSWORDS)
def test_a_password_in_a_variable_is_taken_as_it_is(monkeypatch, password):
    monkeypatch.setenv("SECRET", password)
    url = parse_url("postgresql://ann:${SECRET}@db:5433/shop?sslmode=require")
    assert (url.username, url.password, url.host, url.port, url.database) == ("ann", password, "db", 5433, "shop")


def test_a_url_is_split_at_its_last_at_sign():
    assert parse_url("postgresql://ann:left@right@db/shop").password == "left@right"
    assert parse_url("postgresql://ann:left%40right@db/shop").password == "left@right"
    assert parse_url("postgresql://ann:x@db/shop?user=ann@corp").query == {"user": "ann@corp"}


def test_a_variable_that_is_not_set_is_named(tmp_path):
    with pytest.raises(eb.InputError, match="NO_SUCH_SECRET, which is not set"):
        eb.Store.create(tmp_path, catalog="postgresql://ann:${NO_SUCH_SECRET}@127.0.0.1/shop")


@pytest.mark.parametrize(
    "form", ["test:left@right@{}/absent", "test:${{SECRET}}@{}/absent", "test@{}/no?password=right"]
)
def test_no_part_of_a_password_is_printed(tmp_path, monkeypatch, postgres_server, form):
    monkeypatch.setenv("SECRET", "left@right")
    with pytest.raises(eb.CatalogError, match="does not exist") as raised:
        eb.Store.create(tmp_path, catalog="postgresql://" + form.format(f"127.0.0.1:{postgres_server.port}"))
    assert "left" not in str(raised.value) and "right" not in str(raised.value)


def test_feast_clients_send_the_password_that_the_variable_holds(tmp_path, monkeypatch, postgres_url):
    password = "".join(PASSWORDS)
    monkeypatch.setenv("SECRET", password)
    store = eb.Store.create(tmp_path, catalog=postgres_url.replace("test@", "test:${SECRET}@"))
    for client in feast_clients(store):
        with client.registry.write_engine.connect() as db:
            assert db.connection.driver_connection.info.password == password
    assert not any("p%41x" in path.read_text() for path in tmp_path.glob("*.yaml"))


def test_feast_clients_open_a_url_that_a_variable_holds(tmp_path, monkeypatch, postgres_url):
    monkeypatch.setenv("DATABASE_URL", postgres_url.replace("postgresql+psycopg", "postgres"))
    store = eb.Store.create(tmp_path / "store", catalog="${DATABASE_URL}")
    store.add_features("usage", {"user": [1], "x": [1.0]}, key="user")
    store.backup(tmp_path / "backup")
    for client in [
        *feast_clients(store),
        *feast_clients(eb.Store.restore(tmp_path / "backup", tmp_path / "on_sqlite")),
    ]:
        assert [view.name for view in client.list_feature_views()] == ["usage"]


def test_writers_take_turns_whatever_the_default_isolation_level(tmp_path, postgres_url):
    database = sa.make_url(postgres_url).database
    run(postgres_url, f"ALTER DATABASE {database} SET default_transaction_isolation = 'serializable'")
    store = eb.Store.create(tmp_path, catalog=postgres_url)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: store.add_features(f"t{number}", {"id": [1], "x": [1]}, key="id"), range(16)))
    assert len(store.tables()) == 16


def test_another_application_keeps_its_own_alembic_table(tmp_path, postgres_url):
    run(postgres_url, "CREATE TABLE alembic_version (version_num text); INSERT INTO alembic_version VALUES ('0001')")
    eb.Store.create(tmp_path, catalog=postgres_url).add_features("usage", {"user": [1], "x": [1.0]}, key="user")
    assert run(postgres_url, "SELECT * FROM alembic_version") == [("0001",)]


@pytest.mark.parametrize("table", ["meta", "models"])
def test_another_applications_table_of_the_same_name_is_a_clear_error(tmp_path, postgres_url, table):
    run(postgres_url, f"CREATE TABLE {table} (theirs text)")
    with pytest.raises(eb.CatalogError, match="meta|models"):
        eb.Store.create(tmp_path, catalog=postgres_url)
