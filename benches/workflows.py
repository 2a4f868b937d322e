"""Times the history against its own length, and the cost of a step against a plain write to the API."""

import argparse
import http.client
import tempfile
import threading
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import median

from databases import Database, Postgres, Sqlite

from service import Json, Service

PIPELINES = 50
QUERIES = [
    "",
    "status=failed",
    "status=canceled",
    "status=failed,succeeded&trigger=retry",
    "pipeline=p7",
    "pipeline=p7&status=failed",
    "destination=common",
    "destination=rare",
    "destination=common&status=canceled",
    "search=p1",
    "until=2026-01-01T00:00:00Z",
    "sort=queued_at",
    "sort=pipeline",
    "sort=-pipeline&status=failed",
]

# Copies of the real runs, a second apart. The oldest thousand are the same in both histories, and only they hold
# cancels, retries and the rare destination: the worst place for a scan from the newest end.
GROW = """
INSERT INTO runs (id, workspace_id, route_id, lane_id, number, version, status, trigger_type, triggered_by, queued_at,
                  started_at, finished_at, interruptions, fence, rows_read, rows_written, rows_rejected, rows_deleted)
WITH RECURSIVE series (n) AS (SELECT {first} UNION ALL SELECT n + 1 FROM series WHERE n + 1 < {end}),
     seeds AS (SELECT r.*, CAST(substr(o.name, 2) AS integer) AS place
               FROM runs r JOIN run_routes o ON o.id = r.route_id WHERE r.number = 1),
     copies AS (SELECT n, n % (CASE WHEN n < 1000 THEN {pipelines} ELSE {pipelines} - 1 END) AS place,
                       1767225000000000 + CAST(n AS bigint) * 1000000 AS moment FROM series)
SELECT '00000000-0000-7000-8000-' || CAST(100000000000 + n AS text), workspace_id, route_id, lane_id, -n, 1,
       CASE WHEN n % 11 = 0 THEN 'failed' WHEN n < 1000 AND n % 13 = 0 THEN 'canceled' ELSE 'succeeded' END,
       CASE WHEN n < 1000 AND n % 7 = 0 THEN 'retry' ELSE 'manual' END, triggered_by, moment, moment, moment + 1000,
       0, 1, 5, 5, 0, 0
FROM copies JOIN seeds ON seeds.place = copies.place
"""


def milliseconds(works: list[Callable[[], object]], repeats: int) -> list[float]:
    """The median of each. They take turns, so that a slow moment of the machine hits them all."""

    def once(work: Callable[[], object]) -> float:
        started = time.perf_counter()
        work()
        return (time.perf_counter() - started) * 1000

    return [median(times) for times in zip(*([once(work) for work in works] for _ in range(repeats)), strict=True)]


def with_history(folder: Path, store: Database, runs: int) -> Service:
    service = Service(folder, {"ACEQUIA_DATABASE_URL": store.url, "ACEQUIA_RUN_RETENTION_DAYS": "0"})
    for name in ["source", "common", "rare"]:
        service.call("POST", "/v1/connections", {"name": name, "type": "sqlite", "path": f"{name}.db"})
    for place in range(PIPELINES):
        ends = {"source": "source", "destination": "rare" if place == PIPELINES - 1 else "common"}
        step = {"name": "copy", "type": "replicate", "tables": ["*"], "write_mode": "drop", "when": "false"} | ends
        service.run(service.define(f"p{place}", [step]))
    store.execute(GROW.format(first=0, end=runs, pipelines=PIPELINES))
    if isinstance(store, Postgres):
        store.execute("VACUUM ANALYZE")
    return service


def history(folder: Path, kind: type[Database], runs: int, repeats: int) -> None:
    stores = [kind(folder), kind(folder)]
    services = [with_history(folder, store, size) for store, size in zip(stores, [1000, runs], strict=True)]
    print(f"\nGET /v1/runs on {kind.__name__}: milliseconds and items with 1,000 runs, with {runs:,}, and the ratio")
    for query in QUERIES:
        pages = [lambda service=service, query=query: service.call("GET", f"/v1/runs?{query}") for service in services]
        (short, long), items = milliseconds(pages, repeats), [len(page()["items"]) for page in pages]
        print(
            f"{query or '(all)':40} {short:6.2f} {items[0]:3} {long:6.2f} {items[1]:3} {long / short:6.2f}", flush=True
        )
    started, download = time.perf_counter(), http.client.HTTPConnection(services[1].address)
    download.request("GET", "/v1/runs/export", headers={"Authorization": f"Bearer {services[1].token}"})
    lines = sum(1 for _ in download.getresponse())
    print(f"GET /v1/runs/export: {lines - 1:,} runs in {time.perf_counter() - started:.1f} seconds")
    for service, store in zip(services, stores, strict=True):
        service.stop()
        store.drop()


class Answering(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self) -> None:
        self.wfile.write(b'HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n{"id": 1}')


def steps(folder: Path, repeats: int) -> None:
    service, database = Service(folder, {"ACEQUIA_ALLOW_SCRIPTS": "true"}), Postgres(folder)
    server = ThreadingHTTPServer(("127.0.0.1", 0), Answering)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    service.call("POST", "/v1/connections", {"name": "db"} | database.connection)
    service.call(
        "POST", "/v1/connections", {"name": "api", "type": "http", "url": f"http://127.0.0.1:{server.server_port}"}
    )
    database.execute("CREATE TABLE t (id integer)")
    kinds: dict[str, Json] = {
        "variables": {"type": "variables", "set": {"a": "now() - interval '30 days'"}},
        "http": {"type": "http", "connection": "api", "outputs": {"a": "$.id"}},
        "sql query": {"type": "sql", "connection": "db", "sql": "SELECT count(*) AS a FROM t"},
        "sql insert": {"type": "sql", "connection": "db", "sql": "INSERT INTO t VALUES (1)"},
        "script": {"type": "script", "code": "outputs['a'] = 1"},
    }
    [write] = milliseconds([lambda: service.call("PATCH", "/v1/connections/db", {"description": "x"})], repeats)
    print(f"\nA plain write takes {write:.2f} ms. Milliseconds for each step, in runs of 1, 100 and 1,000")
    for name, job in kinds.items():
        times = []
        for count, turns in [(1, repeats), (100, 3), (1000, 1)]:
            pipeline = service.define(
                f"{name} {count}".replace(" ", "-"), [{"name": f"s{n}"} | job for n in range(count)]
            )
            times.append(milliseconds([lambda pipeline=pipeline: service.run(pipeline)], turns)[0] / count)
        print(f"{name:12}", *(f"{taken:6.2f} ({taken / write:4.1f} writes)" for taken in times), flush=True)
    service.stop()
    database.drop()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", nargs="*", help="history or steps; by default both")
    parser.add_argument("--runs", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=51)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if "steps" in (arguments.work or ["steps"]):
            steps(Path(folder), arguments.repeats)
        if "history" in (arguments.work or ["history"]):
            for kind in [Sqlite, Postgres]:
                history(Path(folder), kind, arguments.runs, arguments.repeats)


if __name__ == "__main__":
    main()
