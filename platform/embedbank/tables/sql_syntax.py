"""What a DuckDB query reads and how, from DuckDB's own parse of it. A query that does not parse has no parts."""

import orjson

from embedbank.aliases import Json
from embedbank.errors import InputError
from embedbank.tables.duck import calculator

_ACROSS_ROWS = ("WINDOW", "SUBQUERY")
"""The classes of expression that can look at other rows."""
_AGGREGATES = "FROM duckdb_functions() WHERE function_type = 'aggregate' AND list_contains(?::TEXT[], function_name)"


class Syntax:
    """The parse tree of a query, as a flat list of its `nodes`."""

    def __init__(self, query: str) -> None:
        with calculator().cursor() as db:
            (tree,) = db.execute("SELECT json_serialize_sql(?)", [query]).fetchall()[0]
        self.nodes: list[Json] = []
        try:
            pending = [orjson.loads(tree)]
        except orjson.JSONDecodeError:
            raise InputError("The query is nested too deeply. Split it up with WITH.") from None
        while pending:
            part = pending.pop()
            if isinstance(part, dict):
                self.nodes.append(part)
                pending += part.values()
            elif isinstance(part, list):
                pending += part

    def _of_type(self, kind: str) -> list[Json]:
        return [node for node in self.nodes if node.get("type") == kind]

    @property
    def tables(self) -> set[str]:
        """The names that the query reads from, as written."""
        return {node["table_name"] for node in self._of_type("BASE_TABLE") if not node["schema_name"]}

    @property
    def own_names(self) -> set[str]:
        """The names that its WITH clauses define, in lower case."""
        return {entry["key"].lower() for node in self.nodes for entry in node.get("cte_map", {}).get("map", ())}

    @property
    def lists_tables(self) -> bool:
        """Whether it has a SHOW TABLES."""
        return any(node["query"] is None for node in self._of_type("SHOW_REF"))

    @property
    def is_row_wise(self) -> bool:
        """Whether it only filters and maps the rows of one table, so that it can run on a few of them at a time.

        >>> Syntax("SELECT id, 2 * cost FROM calls WHERE cost > 0").is_row_wise
        True
        >>> Syntax("SELECT id, cost / sum(cost) OVER () FROM calls").is_row_wise
        False
        """
        queries = [node for node in self.nodes if "modifiers" in node]
        if len(queries) != 1 or queries[0]["type"] != "SELECT_NODE":
            return False
        query = queries[0]
        clauses = [query[name] for name in ("modifiers", "group_expressions", "having", "qualify", "sample")]
        source = query["from_table"]
        if any(clauses) or source["type"] != "BASE_TABLE" or source["sample"]:
            return False
        if any(node.get("class") in _ACROSS_ROWS for node in self.nodes):
            return False
        called = [node["function_name"].lower() for node in self._of_type("FUNCTION")]
        with calculator().cursor() as db:
            return (
                query["aggregate_handling"] == "STANDARD_HANDLING" and not db.execute(_AGGREGATES, [called]).fetchall()
            )
