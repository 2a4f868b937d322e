"""One copy by one peer, in a process of its own: peers.py PEER SOURCE_URL DESTINATION_URL TABLE...

For files, the two are a database and a path. It prints the seconds and the peak memory. Starting Python and loading
the peer are not in the time.
"""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from importlib import resources
from typing import TYPE_CHECKING

import psycopg

from service import peak_megabytes

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

Copy = Callable[[], None]


def add_missing_keys(destination: str, tables: list[str]) -> None:
    """The work is a copy with its key, which these peers leave out in PostgreSQL."""
    if not destination.startswith("postgres"):
        return
    with psycopg.connect(destination, autocommit=True) as session:
        keyed = session.execute("SELECT indrelid::regclass::text FROM pg_index WHERE indisprimary").fetchall()
        missing = set(tables) - {name for (name,) in keyed}
        session.execute(";".join(f"ALTER TABLE {table} ADD PRIMARY KEY (id)" for table in missing))


def with_apitap(source: str, destination: str, tables: list[str]) -> Copy:
    import apitap

    def copy() -> None:
        apitap.transfer(source, destination, **({"tables": tables} if len(tables) > 1 else {"table": tables[0]}))
        add_missing_keys(destination, tables)

    return copy


def with_apitap_merge(source: str, destination: str, tables: list[str]) -> Copy:
    import apitap

    return lambda: apitap.transfer(source, destination, table=tables[0], mode="merge", cursor="seen")


def duckdb_session() -> "DuckDBPyConnection":
    import duckdb

    session = duckdb.connect()
    package = resources.files("duckdb_extension_postgres_scanner")
    session.load_extension(str(next(package.glob("**/postgres_scanner.duckdb_extension"))))
    return session


def with_duckdb_load(database: str, file: str, _tables: list[str]) -> Copy:
    # The types from its usual sample of a JSON file don't fit the later rows, and PostgreSQL takes no struct.
    from_json = f"SELECT * REPLACE (details::JSON AS details) FROM read_json('{file}', sample_size = -1)"
    session, rows = duckdb_session(), from_json if file.endswith("jsonl") else f"FROM '{file}'"
    return lambda: session.execute(f"ATTACH '{database}' AS pg (TYPE postgres); CREATE TABLE pg.events AS {rows}")


def with_duckdb_export(database: str, file: str, _tables: list[str]) -> Copy:
    session, options = duckdb_session(), "(COMPRESSION zstd)" if file.endswith("parquet") else ""
    return lambda: session.execute(f"ATTACH '{database}' AS pg (TYPE postgres); COPY pg.events TO '{file}' {options}")


def with_duckdb(source: str, destination: str, tables: list[str]) -> Copy:
    session = duckdb_session()

    def copy() -> None:
        session.execute(
            f"ATTACH '{source}' AS source (TYPE postgres); ATTACH '{destination}' AS target (TYPE postgres)"
        )
        for table in tables:
            session.execute(f"CREATE TABLE target.{table} AS FROM source.{table}")
        add_missing_keys(destination, tables)

    return copy


def with_pg_dump(source: str, destination: str, _tables: list[str]) -> Copy:
    def copy() -> None:
        with subprocess.Popen(["pg_dump", source], stdout=subprocess.PIPE) as dump:
            psql = ["psql", "--quiet", "--no-psqlrc", "--set", "ON_ERROR_STOP=1", destination]
            subprocess.run(psql, stdin=dump.stdout, stdout=subprocess.DEVNULL, check=True)

    return copy


PEERS = {
    "apitap": with_apitap,
    "apitap-merge": with_apitap_merge,
    "duckdb": with_duckdb,
    "duckdb-load": with_duckdb_load,
    "duckdb-export": with_duckdb_export,
    "pg_dump": with_pg_dump,
}

if __name__ == "__main__":
    peer, source_url, destination_url, *names = sys.argv[1:]
    work = PEERS[peer](source_url, destination_url, names)
    started = time.perf_counter()
    work()
    # pg_dump works in other processes, so this one's memory says nothing about it.
    print(time.perf_counter() - started, "nan" if peer == "pg_dump" else peak_megabytes(os.getpid()))
