"""Generated source data."""

from databases import Postgres

EVENT_COLUMNS = """id bigint PRIMARY KEY, account integer NOT NULL, token uuid, name varchar(40), level smallint,
    amount numeric(12,2), score double precision, active boolean, day date, note text, details jsonb, seen timestamp"""

EVENT_VALUES = """n, n % 100000 + 1, md5(n::text)::uuid, 'customer ' || n * 7919 % 1000003, n % 100,
    n * 37 % 10000000 / 100.0, sqrt(n), n % 3 = 0, date '2020-01-01' + (n % 2000)::int,
    CASE WHEN n % 20 > 0 THEN left(md5(n::text || 'a') || ' ' || md5(n::text || 'b'), (20 + n % 45)::int) END,
    jsonb_build_object('plan', 'p' || n % 7, 'seats', n % 500), timestamp '2024-01-01' + n * interval '1.000137 s'"""


def events(database: Postgres, table: str, rows: int) -> list[str]:
    """Twelve columns of the usual types, about 220 bytes a row as CSV."""
    insert = f"INSERT INTO {table} SELECT {EVENT_VALUES} FROM generate_series(1::bigint, {rows}) n"
    database.execute(f"CREATE TABLE {table} ({EVENT_COLUMNS})", insert, f"VACUUM ANALYZE {table}")
    return [table]


def change_events(database: Postgres, day: int) -> None:
    """Changes every twentieth row, in the course of one day after the rows' own times."""
    seen = f"timestamp '2026-01-01' + interval '{day} days' + id * interval '40 ms'"
    database.execute(
        f"UPDATE events SET amount = amount + 1, seen = {seen} WHERE id % 20 = {day}", "VACUUM ANALYZE events"
    )


def small_tables(database: Postgres, count: int) -> list[str]:
    return [table for number in range(count) for table in events(database, f"small_{number}", 100)]


def shop(database: Postgres, rows: int) -> list[str]:
    """Three tables tied by foreign keys, with one and a half times `rows` in all."""
    events(database, "events", rows)
    database.execute(
        "CREATE TABLE accounts AS SELECT n AS id, md5(n::text) AS email FROM generate_series(1, 100000) n",
        f"CREATE TABLE remarks AS SELECT n AS id, 2::bigint * n AS event, md5(n::text) AS body "
        f"FROM generate_series(1, {rows // 2}) n",
        "ALTER TABLE accounts ADD PRIMARY KEY (id), ADD UNIQUE (email)",
        "ALTER TABLE events ADD FOREIGN KEY (account) REFERENCES accounts",
        "ALTER TABLE remarks ADD PRIMARY KEY (id), ADD FOREIGN KEY (event) REFERENCES events",
        "VACUUM ANALYZE",
    )
    return ["accounts", "events", "remarks"]


def wide_rows(database: Postgres, table: str, rows: int) -> list[str]:
    """Values of 2 MB."""
    body = "repeat(md5(n::text), 65536)"
    database.execute(f"CREATE TABLE {table} AS SELECT n AS id, {body} AS body FROM generate_series(1, {rows}) n")
    database.execute(f"ALTER TABLE {table} ADD PRIMARY KEY (id)", f"VACUUM ANALYZE {table}")
    return [table]
