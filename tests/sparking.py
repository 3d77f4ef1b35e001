"""Getting test tables into Spark with their types, on every version."""

import uuid

import pyarrow as pa
import pyarrow.parquet as pq


def to_spark(spark, table, folder, n_files=2):
    table = table if isinstance(table, pa.Table) else pa.Table.from_pandas(table, preserve_index=False)
    names, path = table.column_names, folder / uuid.uuid4().hex
    path.mkdir()
    table = table.rename_columns([f"c{place}" for place in range(len(names))])
    size = -(-table.num_rows // n_files)
    for part in range(n_files):
        pq.write_table(table.slice(part * size, size), path / f"{part}.parquet", coerce_timestamps="us")
    return spark.read.parquet(str(path)).toDF(*names)


def column(frame, name, order="row"):
    return [row[name] for row in sorted(frame.collect(), key=lambda row: row[order])]


def numbered(table):
    return table.append_column("row", pa.array(range(table.num_rows)))
