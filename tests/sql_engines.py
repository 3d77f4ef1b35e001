"""Real engines that load an Arrow table and run SQL text, for the tests of the SQL that users run."""

import datetime
import decimal
import glob
import os
import shutil
import socket
import sqlite3
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from id3sql.io.spark.transfer import download

_POSTGRES_TYPES = {
    **dict.fromkeys(("string", "large_string", "null"), "text"),
    **dict.fromkeys(("int8", "int16"), "smallint"),
    "int32": "integer",
    "int64": "bigint",
    "float": "real",
    "double": "float8",
    "bool": "boolean",
    "date32[day]": "date",
}


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


def rows_of(table):
    return list(zip(*(column.to_pylist() for column in table.columns), strict=True))


class DuckDb:
    dialect = "duckdb"

    def __init__(self):
        self.connection = duckdb.connect(config={"threads": 1})

    def load(self, table, name="t"):
        self.connection.register("loaded", table)
        self.connection.execute(f"CREATE OR REPLACE TABLE {quoted(name)} AS FROM loaded")

    def run(self, sql):
        """The column names and the rows."""
        result = pa.table(self.connection.sql(sql))
        return result.column_names, rows_of(result)

    def held(self, value):
        """A value as this engine gives it back."""
        return value


class Sqlite:
    dialect = "sqlite"

    def __init__(self):
        self.connection = sqlite3.connect(":memory:")

    def load(self, table, name="t"):
        self.connection.execute(f"DROP TABLE IF EXISTS {quoted(name)}")
        self.connection.execute(f"CREATE TABLE {quoted(name)} ({', '.join(map(quoted, table.column_names))})")
        self.connection.executemany(
            f"INSERT INTO {quoted(name)} VALUES ({', '.join('?' * table.num_columns)})",
            [list(map(self.held, row)) for row in rows_of(table)],
        )

    def run(self, sql):
        cursor = self.connection.execute(sql)
        return [each[0] for each in cursor.description], cursor.fetchall()

    def held(self, value):
        if isinstance(value, decimal.Decimal):
            return float(value)
        return value.isoformat() if isinstance(value, datetime.date) else value


class Postgres(DuckDb):
    dialect = "postgres"

    def __init__(self, connection, reader_url):
        self.connection = connection
        self.reader_url = reader_url  # For a role that may only SELECT, from any table that is loaded.

    def reader(self, **settings):
        """A new psycopg connection as that role."""
        import psycopg

        return psycopg.connect(self.reader_url, **settings)

    def load(self, table, name="t"):
        columns = ", ".join(f"{quoted(field.name)} {_postgres_type(field.type)}" for field in table.schema)
        self.connection.execute(
            f"DROP TABLE IF EXISTS {quoted(name)}; CREATE TABLE {quoted(name)} ({columns})"
        )
        with self.connection.cursor().copy(f"COPY {quoted(name)} FROM STDIN") as copy:
            for row in rows_of(table):
                copy.write_row(row)

    def run(self, sql):
        cursor = self.connection.execute(sql)
        return [each.name for each in cursor.description], cursor.fetchall()


class Spark:
    dialect = "spark"

    def __init__(self, session, folder):
        self.session, self.folder = session, folder

    def frame(self, table):
        """By way of a file: Spark would work out a query over a local table without generating code."""
        path = Path(tempfile.mkdtemp(dir=self.folder)) / "table.parquet"
        pq.write_table(table.rename_columns([f"c{place}" for place in range(table.num_columns)]), path)
        return self.session.read.parquet(str(path)).toDF(*table.column_names)

    def load(self, table, name="t"):
        self.frame(table).createOrReplaceTempView(f"`{name}`")

    def run(self, sql):
        frame = self.session.sql(sql)
        return frame.columns, [tuple(row) for row in frame.collect()]

    def held(self, value):
        zoned = isinstance(value, datetime.datetime) and value.tzinfo
        return value.astimezone().replace(tzinfo=None) if zoned else value


class Warehouse:
    """A DB-API connection over a Spark session, in place of a Databricks SQL warehouse."""

    def __init__(self, session, arrow=True):
        self.session, self.statements = session, []
        self._cursor = _ArrowCursor if arrow else _Cursor

    def cursor(self):
        return self._cursor(self)


class _Cursor:
    def __init__(self, connection):
        self.connection = connection

    def execute(self, sql):
        self.connection.statements.append(sql)
        self._rest = download(self.connection.session.sql(sql))
        self.description = [(field.name, str(field.type), *[None] * 5) for field in self._rest.schema]

    def fetchmany(self, size):
        return rows_of(self._take(size))

    def fetchall(self):
        return self.fetchmany(len(self._rest))

    def close(self):
        self._rest = None

    def _take(self, size):
        taken, self._rest = self._rest[:size], self._rest[size:]
        return taken


class _ArrowCursor(_Cursor):
    def fetchmany_arrow(self, size):
        return self._take(size)

    def fetchall_arrow(self):
        return self._take(len(self._rest))


def _postgres_type(arrow):
    if pa.types.is_dictionary(arrow):
        return _postgres_type(arrow.value_type)
    if pa.types.is_timestamp(arrow):
        return "timestamptz" if arrow.tz else "timestamp"
    return "numeric" if pa.types.is_decimal(arrow) else _POSTGRES_TYPES[str(arrow)]


@contextmanager
def postgres_server():
    """A server of its own on loopback, with a password, which ends with the block."""
    found = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
    if found is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs PostgreSQL")
    import psycopg

    programs, password = Path(found).resolve().parent, os.urandom(16).hex()
    user = "postgres" if os.geteuid() == 0 else None  # It refuses to run as root.
    with tempfile.TemporaryDirectory() as folder, socket.socket() as probe:

        def call(program, *arguments):
            command = [programs / program, "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        Path(folder, "password").write_text(password)
        if user:
            shutil.chown(folder, user)
            shutil.chown(f"{folder}/password", user)
        call(
            "initdb",
            "-U",
            "tester",
            "-A",
            "md5",
            "--pwfile=password",
            "-E",
            "UTF8",
            "--locale=C",
            "--no-sync",
        )
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()
        settings = f"-h 127.0.0.1 -p {port} -k '' -F -c jit=off"
        call("pg_ctl", "start", "-w", "-l", "log", "-o", settings)
        try:
            address = {"host": "127.0.0.1", "port": port, "dbname": "postgres"}
            with psycopg.connect(**address, user="tester", password=password, autocommit=True) as connection:
                secret = os.urandom(16).hex()
                connection.execute(
                    f"CREATE ROLE reader LOGIN PASSWORD '{secret}';"
                    "REVOKE TEMPORARY ON DATABASE postgres FROM PUBLIC;"
                    "REVOKE CREATE ON SCHEMA public FROM PUBLIC;"
                    "ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO reader;"
                    "ALTER DEFAULT PRIVILEGES GRANT USAGE ON SCHEMAS TO reader"
                )
                yield Postgres(connection, f"postgresql://reader:{secret}@127.0.0.1:{port}/postgres")
        finally:
            call("pg_ctl", "stop", "-m", "immediate")
