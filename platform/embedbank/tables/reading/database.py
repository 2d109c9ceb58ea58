"""SQL as a source: a query on the user's database, or on tables that have been read."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path

import pyarrow as pa

from embedbank.errors import InputError
from embedbank.tables.arrays import as_array
from embedbank.tables.duck import connect
from embedbank.tables.reading.options import ReadRequest
from embedbank.tables.reading.spool import Spool
from embedbank.tables.reading.typed import apply_request

_FETCH_ROWS = 1 << 16


def query_tables(url: str, request: ReadRequest) -> Iterator[pa.Table]:
    """The result of a query through SQLAlchemy. Its transaction is never committed."""
    import sqlalchemy  # The client reads data too, and must start without it.

    query = request.options.get("query")
    if not query:
        raise InputError("A URL must be a database's, and needs a query, such as query='SELECT * FROM usage'.")
    where = "The database"
    try:
        address = sqlalchemy.make_url(url)
        where = address.render_as_string(hide_password=True)
        if address.get_backend_name() == "sqlite" and not Path(address.database or "").is_file():
            raise InputError(f"There is no SQLite database at {address.database!r}.")
        engine = sqlalchemy.create_engine(address, poolclass=sqlalchemy.NullPool)
        with closing(Spool(in_memory=request.in_memory)) as spool:
            with engine.connect().execution_options(stream_results=True, no_parameters=True) as db:
                result = db.exec_driver_sql(query)
                names = list(result.keys())
                while (rows := result.fetchmany(_FETCH_ROWS)) or not spool.schemas:
                    columns = zip(names, zip(*rows, strict=True) if rows else [()] * len(names), strict=True)
                    arrays = [as_array(values, f"column {name!r}") for name, values in columns]
                    spool.add(apply_request(pa.table(arrays, names), request, "the query's result"))
            yield from spool.drain()
    except (sqlalchemy.exc.SQLAlchemyError, ImportError, pa.ArrowException) as error:
        cause = str(getattr(error, "orig", error)).strip()
        raise InputError(f"{where} could not answer the query: {cause}") from error


def select(sql: str, tables: Mapping[str, pa.Table]) -> pa.Table:
    """Run one SELECT in DuckDB, which may read `tables` and nothing else."""
    import duckdb

    with connect() as db:
        for name, table in tables.items():
            # Times are all in UTC here. Without the zone DuckDB keeps their nanoseconds.
            db.register(name, _in_nanoseconds(table, None))
        db.execute("SET asof_loop_join_threshold = 0")
        db.execute("SET enable_external_access = false; SET lock_configuration = true")
        try:
            statements = db.extract_statements(sql)
            if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
                raise InputError(f"The SQL must be one SELECT over {', '.join(tables)}; got {sql!r:.200}.")
            result = db.execute(sql).to_arrow_table()
        except duckdb.Error as error:
            raise InputError(f"The SQL over {', '.join(tables)} failed: {error}") from error
    return _in_nanoseconds(result, "UTC")


def _in_nanoseconds(table: pa.Table, zone: str | None) -> pa.Table:
    """Cast time columns to nanoseconds in `zone`. A column that holds, say, 9999-12-31 keeps its unit."""
    for position, field in enumerate(table.schema):
        if pa.types.is_timestamp(field.type):
            try:
                times = table.column(position).cast(pa.timestamp("ns", zone))
            except pa.ArrowInvalid:
                times = table.column(position).cast(pa.timestamp(field.type.unit, zone))
            table = table.set_column(position, field.name, times)
    return table
