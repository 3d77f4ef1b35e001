"""A tree from a database's table, beside fetching the table and fitting scikit-learn's."""

import io
import sys
import warnings
from pathlib import Path

import duckdb
import pandas as pd
import pyarrow.csv
import pyarrow.parquet as pq
from sklearn.tree import DecisionTreeClassifier

import id3sql
from benchmarks import peers
from benchmarks import tables as t
from benchmarks.measuring import cart, measure, report, wanted

sys.path.append(str(Path(__file__).parents[1] / "tests"))

TABLE = t.MIXED_1M


def scikit_learn(frame):
    frame = frame.astype(dict.fromkeys(frame.select_dtypes(object), "category"))
    model = DecisionTreeClassifier(max_depth=6).fit(peers.as_matrix(frame), frame[t.LABEL].cat.codes)

    def score():
        test = peers.like(peers.read(TABLE.test.path), frame)
        return model.score(peers.as_matrix(test), test[t.LABEL].cat.codes)

    return score


def compare(engine, cases, table, fetch):
    cases = [case for case in cases if wanted("databases", engine, case)]
    if cases:
        peer_score, peer_seconds, _ = measure(lambda: scikit_learn(fetch()), max_runs=1)
    for case in cases:
        case.fit(TABLE.warm_up.path)
        model, seconds, _ = measure(lambda case=case: case.fit(table), max_runs=3)
        report(
            suite="databases",
            engine=engine,
            work=case,
            table=TABLE,
            peer="scikit-learn",
            must=case.must,
            aim=case.aim,
            seconds=seconds,
            peer_seconds=peer_seconds,
            score=model.evaluate(TABLE.test.path).score,
            peer_score=peer_score(),
        )


def on_duckdb():
    with duckdb.connect() as connection:
        connection.read_parquet(f"{TABLE.path}/*.parquet").create("t")
        cases = [cart(TABLE, 6, 1, 5, strategy="sql"), cart(TABLE, 6)]
        compare("DuckDB", cases, id3sql.Table(connection, "t"), lambda: connection.table("t").df())


def on_postgres():
    from sql_engines import postgres_server

    warnings.filterwarnings("ignore", "pandas only supports SQLAlchemy")
    with postgres_server() as server, server.reader() as connection:
        rows, text = pq.read_table(TABLE.path), io.BytesIO()
        server.load(rows.slice(0, 0))
        pyarrow.csv.write_csv(rows, text)
        with server.connection.cursor().copy("COPY t FROM STDIN (FORMAT csv, HEADER)") as copy:
            copy.write(text.getvalue())
        server.connection.execute("VACUUM ANALYZE t")
        table = id3sql.Table(server.reader_url, "t")
        compare("PostgreSQL", [cart(TABLE, 6, 3)], table, lambda: pd.read_sql("SELECT * FROM t", connection))


if __name__ == "__main__":
    on_duckdb()
    on_postgres()
