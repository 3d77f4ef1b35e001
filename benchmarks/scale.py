"""How time and memory grow: ten times the rows, the columns and the depth. Spark's JVM has 4 GB."""

from dataclasses import replace

from benchmarks import on_spark
from benchmarks import tables as t
from benchmarks.embedded import alone
from benchmarks.measuring import Case, cart, forest, measure, report, wanted

TEXT_100M = replace(t.TEXT_10M, rows=100 * t.MILLION)
WIDE = [cart(t.Table(100_000, half, half), 5) for half in (100, 1000)]
SERIES = {
    "Spark": [
        *(Case(table, {"max_depth": 5}) for table in (t.TEXT_10M, TEXT_100M)),
        *WIDE,
        cart(t.Table(2 * t.MILLION, 10, 10, many_values=100_000), 5),
    ],
    "embedded": [
        *(Case(table, {"max_depth": 5}) for table in (t.TEXT_10M, TEXT_100M)),
        *(Case(table, {"max_depth": 5, "memory_limit": "600MB"}) for table in (t.TEXT_10M, TEXT_100M)),
        *WIDE,
        *(cart(t.MIXED_1M, depth) for depth in (3, 30)),
        forest(replace(t.MIXED_1M, rows=10 * t.MILLION), None),
    ],
}


def run(engine, case):
    read = on_spark.start(memory="4g", reserve=False).read.parquet if engine == "Spark" else str
    case.fit(read((case.table if case.table.rows > t.MILLION else t.MIXED_1M).warm_up.path))
    model, seconds, peaks = measure(lambda: case.fit(read(case.table.path)), max_runs=2)
    return seconds, peaks, sum(map(len, model.nodes_by_tree))


if __name__ == "__main__":
    for engine, cases in SERIES.items():
        for case in cases:
            if wanted("scale", engine, case, case.table) and case.table.path:
                seconds, peaks, n_nodes = alone(run, engine, case)
                report(
                    suite="scale",
                    engine=engine,
                    work=case,
                    table=case.table,
                    seconds=seconds,
                    peaks=peaks,
                    nodes=n_nodes,
                )
