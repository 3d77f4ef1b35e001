"""For the tests of the in-place backend: each database as a user gives it, and a check of statements."""

import pyarrow as pa
import pytest
from comparing import assert_same_trees, nodes_of

import id3sql

LOCAL = ["duckdb", "sqlite", "postgres"]
ON_SPARK = [pytest.param(kind, marks=pytest.mark.spark) for kind in ("spark", "warehouse")]
SLOW_ON_SPARK = pytest.param("spark", marks=[pytest.mark.spark, pytest.mark.slow])


def on(*kinds):
    return pytest.mark.parametrize("database", kinds, indirect=True)


class Database:
    """`owner` loads tables. id3sql and `run` use `connection`, which on PostgreSQL may only read."""

    def __init__(self, owner, connection, reader=None):
        self.owner, self.connection, self.dialect = owner, connection, owner.dialect
        self.run = (reader or owner).run

    def load(self, table, name="t"):
        self.owner.load(table, name)
        return self.table(name)

    def held(self, table):
        """An Arrow table as this database keeps it: SQLite has integers for booleans."""
        if self.dialect != "sqlite":
            return table
        return table.cast(
            pa.schema(
                (each.name, pa.int64() if each.type == pa.bool_() else each.type) for each in table.schema
            )
        )

    def table(self, name=None, query=None):
        return id3sql.Table(self.connection, name, query=query, dialect=self.dialect)

    def records(self, sql):
        names, rows = self.run(sql)
        return [dict(zip(names, row, strict=True)) for row in rows]


def fit_in_place(data, label="y", **options):
    model = id3sql.fit(data, label, strategy="sql", **options)
    assert model.summary.splits_by_kernel == 0
    return model


def assert_fits_as_the_kernel(data, table, label="y", **options):
    """`data` holds the rows of the Arrow `table`. Returns the model that was grown in place."""
    model = fit_in_place(data, label, **options)
    assert_same_trees(model, id3sql.fit(table, label, strategy="kernel", **options))
    return model


def assert_statements_name_the_splits(database, model, queries):
    """Run the statement of each level of an unpruned tree, and find the tree in its rows."""
    splits = {}
    for query in queries:
        for row in database.records(query.sql):
            if row["splits"]:
                splits.setdefault(row["node"], []).append(row)
    nodes = [node for node in nodes_of(model) if not node.is_leaf]
    assert sorted(splits) == [node.id for node in nodes] != []
    types = {feature.name: feature.type for feature in model.features}
    for node in nodes:
        rows = splits[node.id]
        assert {row["feature"] for row in rows} == {node.feature}
        assert [row["gain"] for row in rows] == pytest.approx([node.gain] * len(rows), rel=1e-6, abs=1e-9)
        assert sum(row["n_rows"] for row in rows) == pytest.approx(node.n_rows)
        conditions = [child.condition for child in node.children]
        if types[node.feature] == "text":
            listed = [[*each.values, *[None] * each.missing] for each in conditions]
            assert {row["value"] for row in rows} == {value for values in listed for value in values}
            for values, child in zip(listed, node.children, strict=True):
                assert sum(row["n_rows"] for row in rows if row["value"] in values) == pytest.approx(
                    child.n_rows
                )
        elif conditions[0].at_most is not None and types[node.feature] in ("integer", "float"):
            present = [row for row in rows if row["value"] is not None]
            stored = [
                next(row[name] for name in ("number", "integer_value", "value") if row.get(name) is not None)
                for row in present
            ]
            assert [value > conditions[0].at_most for value in stored] == [
                bool(row["goes_right"]) for row in present
            ]
