"""The databases that the work runs on, and the digests that show a copy to be equal."""

import hashlib
import os
import sqlite3
import struct
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import psycopg
import pymysql
from psycopg.types.string import TextLoader

from service import Json

# Each engine's driver has its own idea of a boolean, a date or a UUID. These give one spelling for all.
SPELLINGS: dict[type, Callable[[Any], str]] = {
    type(None): lambda _: "\0",
    bool: lambda value: str(int(value)),
    float: lambda value: struct.pack("d", value).hex(),
    datetime: lambda value: str(value).rstrip("0") if value.microsecond else str(value),
    date: str,
    Decimal: str,
}


def digest(rows: Iterable[tuple[Any, ...]]) -> str:
    """The count of the rows and a sum of their hashes, which does not depend on their order."""
    count = total = 0
    for row in rows:
        text = "\x1f".join([SPELLINGS.get(type(value), str)(value) for value in row])
        count, total = count + 1, total + int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())
    return f"{count} rows, {total:x}"


class Postgres:
    def __init__(self, _folder: Path) -> None:
        self.server, self.name = os.environ["ACEQUIA_TEST_POSTGRES_URL"], f"bench_{uuid.uuid4().hex}"
        self.on_server(f"CREATE DATABASE {self.name}")
        # The peers differ in whether they encrypt by default, so none does.
        self.url = urlsplit(self.server)._replace(path=self.name, query="sslmode=disable").geturl()
        self.connection: Json = {"type": "postgres", "url": self.url}

    def on_server(self, sql: str) -> None:
        with psycopg.connect(self.server, autocommit=True) as session:
            session.execute(sql)

    def execute(self, *statements: str) -> None:
        with psycopg.connect(self.url, autocommit=True) as session:
            for sql in statements:
                session.execute(sql)

    def rows(self, table: str) -> Iterator[tuple[Any, ...]]:
        with psycopg.connect(self.url) as session, session.cursor("rows") as cursor:
            for as_text in ("jsonb", "json", "uuid"):
                cursor.adapters.register_loader(as_text, TextLoader)
            cursor.itersize = 10_000
            yield from cursor.execute(f"SELECT * FROM {table}")

    def one(self, query: str) -> tuple[Any, ...] | None:
        with psycopg.connect(self.url) as session:
            return session.execute(query).fetchone()

    def copy_out(self, statement: str, path: Path) -> None:
        with psycopg.connect(self.url) as session, session.cursor().copy(statement) as rows, path.open("wb") as file:
            file.writelines(rows)

    def own_digest(self, tables: list[str]) -> list[Any]:
        """Quicker than `digest`, for two databases of this engine. It covers the keys too."""
        keys = "SELECT count(*) FROM pg_index WHERE indisprimary AND indrelid = '{0}'::regclass"
        sql = f"SELECT count(*), sum(hashtextextended(t::text, 0)), ({keys}) FROM {{0}} t"
        with psycopg.connect(self.url) as session:
            return [session.execute(sql.format(table)).fetchone() for table in tables]

    def settle(self) -> None:
        """Keeps one contender from paying for the writes of the one before."""
        self.on_server("CHECKPOINT")

    def drop(self) -> None:
        self.on_server(f"DROP DATABASE {self.name} WITH (FORCE)")


class Mariadb:
    def __init__(self, _folder: Path) -> None:
        server, self.name = urlsplit(os.environ["ACEQUIA_TEST_MARIADB_URL"]), f"bench_{uuid.uuid4().hex}"
        self.login = {
            "host": server.hostname,
            "port": server.port,
            "user": server.username,
            "password": server.password,
        }
        self.on_server(f"CREATE DATABASE {self.name} CHARACTER SET utf8mb4")
        self.url = server._replace(path=self.name, query="ssl-mode=disabled").geturl()
        self.connection: Json = {"type": "mysql", "url": self.url}

    def on_server(self, sql: str) -> None:
        with pymysql.connect(**self.login, ssl_disabled=True) as session:
            session.cursor().execute(sql)

    def rows(self, table: str) -> Iterator[tuple[Any, ...]]:
        with pymysql.connect(**self.login, database=self.name, ssl_disabled=True) as session:
            cursor = session.cursor(pymysql.cursors.SSCursor)
            cursor.execute(f"SELECT * FROM {table}")
            yield from cursor

    def settle(self) -> None:
        os.sync()

    def drop(self) -> None:
        self.on_server(f"DROP DATABASE {self.name}")


class Sqlite:
    def __init__(self, folder: Path) -> None:
        self.path = folder / f"{uuid.uuid4().hex}.db"
        self.connection: Json = {"type": "sqlite", "path": self.path.name}
        self.url = f"sqlite:{self.path}"

    def execute(self, sql: str) -> None:
        with closing(sqlite3.connect(self.path, timeout=60)) as session:
            session.executescript(sql)

    def rows(self, table: str) -> Iterator[tuple[Any, ...]]:
        with closing(sqlite3.connect(self.path)) as session:
            yield from session.execute(f"SELECT * FROM {table}")

    def settle(self) -> None:
        os.sync()

    def drop(self) -> None:
        self.path.unlink()


Database = Postgres | Mariadb | Sqlite
