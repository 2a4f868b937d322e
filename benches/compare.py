"""Times Acequia and its peers on the same work in one run, checks every copy, and prints the ratios."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import data
from databases import Database, Mariadb, Postgres, Sqlite, digest

from service import Json, Service, peak_megabytes


@dataclass
class Work:
    fill: Callable[[Postgres, int], list[str]]
    peers: list[str] = field(default_factory=list)
    source: type[Database] = Postgres
    destination: type[Database] = Postgres


def one_table(database: Postgres, rows: int) -> list[str]:
    return data.events(database, "events", rows)


WORK = {
    "postgres-to-postgres": Work(one_table, ["apitap", "duckdb"]),
    "mysql-to-postgres": Work(one_table, ["apitap"], source=Mariadb),
    "postgres-to-mysql": Work(one_table, ["apitap"], destination=Mariadb),
    "200-small-tables": Work(lambda database, _: data.small_tables(database, 200), ["apitap", "pg_dump"]),
    "foreign-keys": Work(data.shop, ["pg_dump"]),
    "foreign-keys-to-sqlite": Work(data.shop, destination=Sqlite),
    "sqlite-to-postgres": Work(one_table, source=Sqlite),
    "sqlite-to-sqlite": Work(one_table, source=Sqlite, destination=Sqlite),
    "2-mb-values": Work(lambda database, rows: data.wide_rows(database, "wide", rows // 1000)),
    "2-mb-values-4-tables": Work(
        lambda database, rows: [data.wide_rows(database, f"wide_{n}", rows // 4000)[0] for n in range(4)]
    ),
}


BY_CURSOR = {"write_mode": "merge", "mode": "incremental", "cursor": "seen"}
MERGES = ["merge", "merge-unindexed"]
INCREMENTAL = ["incremental", "incremental-from-mysql"]
ALL = [*WORK, *MERGES, *INCREMENTAL, "latency"]


@dataclass
class Timing:
    seconds: float
    megabytes: float


def timed(service: Service, pipeline: str) -> Timing:
    started = time.perf_counter()
    service.run(pipeline)
    return Timing(time.perf_counter() - started, peak_megabytes(service.process.pid))


def report(name: str, timings: dict[str, list[Timing]], unequal: set[str]) -> None:
    """The ratios are to the first contender."""
    own = median(timing.seconds for timing in next(iter(timings.values())))
    for contender, taken in timings.items():
        seconds, peak = [timing.seconds for timing in taken], max(timing.megabytes for timing in taken)
        spread = f"{median(seconds):.2f} ({min(seconds):.2f} to {max(seconds):.2f})"
        rows_are = "DIFFER" if contender in unequal else "equal"
        print(f"{name:24} {contender:8} {spread:24} {median(seconds) / own:6.2f} {peak:8.0f}  {rows_are}", flush=True)
    if "acequia" in unequal:
        sys.exit("Acequia's copy is not equal to its source")


class Bench:
    def __init__(self, folder: Path, options: Json) -> None:
        self.folder, self.options = folder, options

    def acequia(self, source: Database, destination: Database) -> Timing:
        """Each time in a new process, so that no pool is warm and the peak is this copy's own."""
        service = Service(self.folder)
        try:
            return timed(service, service.pipeline(source.connection, destination.connection, self.options))
        finally:
            service.stop()

    def peer(self, name: str, source: Database, destination: Database, tables: list[str]) -> Timing:
        command = [sys.executable, Path(__file__).with_name("peers.py"), name, source.url, destination.url, *tables]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"{name} failed: {done.stderr}")
        return Timing(*map(float, done.stdout.split()[-2:]))

    def source_for(self, work: Work, rows: int) -> tuple[Database, list[str]]:
        generated = Postgres(self.folder)
        tables = work.fill(generated, rows)
        if work.source is Postgres:
            return generated, tables
        source = work.source(self.folder)
        self.acequia(generated, source)
        generated.drop()
        return source, tables

    def compare(self, name: str, work: Work, rows: int, repeats: int) -> None:
        source, tables = self.source_for(work, rows)
        alike = work.source is work.destination is Postgres

        def contents(database: Database) -> list[object]:
            return database.own_digest(tables) if alike else [digest(database.rows(table)) for table in tables]

        expected = contents(source)
        timings: dict[str, list[Timing]] = {contender: [] for contender in ["acequia", *work.peers]}
        unequal = set()
        # The contenders take turns, so that a slow minute of the machine hits them all.
        for repeat in range(repeats):
            for contender, taken in timings.items():
                destination = work.destination(self.folder)
                destination.settle()
                ours = contender == "acequia"
                taken.append(
                    self.acequia(source, destination) if ours else self.peer(contender, source, destination, tables)
                )
                if repeat == 0 and contents(destination) != expected:
                    unequal.add(contender)
                destination.drop()
        source.drop()

        report(name, timings, unequal)

    def merge(self, name: str, rows: int, repeats: int) -> None:
        """Each round changes a twentieth of the rows, and each contender brings its copy up to date."""
        source, tables = self.source_for(WORK["postgres-to-postgres"], rows)
        if name == "merge":
            source.execute("CREATE INDEX ON events (seen)")
        copies, service = {"acequia": Postgres(self.folder), "apitap": Postgres(self.folder)}, Service(self.folder)
        # The peer's copy has only the key, so ours gets no further index to keep up.
        options = BY_CURSOR | {"content": "data_only"} | self.options
        pipeline = service.pipeline(source.connection, copies["acequia"].connection, options)
        service.run(pipeline)
        self.peer("apitap", source, copies["apitap"], tables)
        timings: dict[str, list[Timing]] = {contender: [] for contender in copies}
        for repeat in range(repeats):
            data.change_events(source, repeat)
            for contender in sorted(copies, reverse=repeat % 2 == 1):
                copies[contender].execute("VACUUM ANALYZE events")
                copies[contender].settle()
                ours = contender == "acequia"
                timings[contender].append(
                    timed(service, pipeline) if ours else self.peer("apitap-merge", source, copies[contender], tables)
                )
        service.stop()
        expected = source.own_digest(tables)
        report(name, timings, {contender for contender, copy in copies.items() if copy.own_digest(tables) != expected})
        for database in [source, *copies.values()]:
            database.drop()

    def incremental(self, name: str, rows: int, repeats: int) -> None:
        """Acequia against itself: a first incremental load, a run that finds nothing, and the two comparisons."""
        source, _ = self.source_for(Work(one_table, source=Mariadb if "mysql" in name else Postgres), rows)
        timings: dict[str, list[Timing]] = {step: [] for step in ["full", "first", "quiet", "deletes", "verify"]}
        for _ in range(repeats):
            for first in ["full", "first"]:
                destination, service = Postgres(self.folder), Service(self.folder)
                destination.settle()
                ends = source.connection, destination.connection
                pipeline = service.pipeline(*ends, BY_CURSOR if first == "first" else {})
                timings[first].append(timed(service, pipeline))
                if first == "first":
                    timings["quiet"].append(timed(service, pipeline))
                    service.change(pipeline, {"detect_deletes": "remove"})
                    timings["deletes"].append(timed(service, pipeline))
                # It fails on a difference, so it checks each copy too.
                timings["verify"].append(timed(service, service.pipeline(*ends, {"type": "verify"})))
                service.stop()
                destination.drop()
        source.drop()
        report(name, timings, set())

    def latency(self, rows: int) -> None:
        source, _ = self.source_for(WORK["postgres-to-postgres"], rows)
        destination, service = Postgres(self.folder), Service(self.folder)
        pipeline = service.pipeline(source.connection, destination.connection, self.options)

        def listing() -> tuple[float, bool]:
            time.sleep(0.01)
            started = time.perf_counter()
            last_run = service.call("GET", "/v1/pipelines")["items"][0]["last_run"]
            return time.perf_counter() - started, bool(last_run and last_run["finished_at"])

        idle, busy = median(listing()[0] for _ in range(200)), []
        service.call("POST", f"/v1/pipelines/{pipeline}/runs")
        while not (answer := listing())[1]:
            busy.append(answer[0])
        service.stop()
        source.drop()
        destination.drop()
        print(f"GET /v1/pipelines: {idle * 1000:.2f} ms idle, {median(busy) * 1000:.2f} ms during a copy", end="")
        print(f" ({median(busy) / idle:.1f} times as long)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", nargs="*", help=f"any of {', '.join(ALL)}; by default all")
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--options", type=json.loads, default={}, help="fields for Acequia's step, as JSON")
    arguments = parser.parse_args()
    print(f"{'work':24} {'by':8} {'median seconds':24} {'ratio':>6} {'peak MB':>8}  rows")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), arguments.options)
        for name in arguments.work or ALL:
            if name == "latency":
                bench.latency(arguments.rows)
            elif name in MERGES:
                bench.merge(name, arguments.rows, arguments.repeats)
            elif name in INCREMENTAL:
                bench.incremental(name, arguments.rows, arguments.repeats)
            else:
                bench.compare(name, WORK[name], arguments.rows, arguments.repeats)


if __name__ == "__main__":
    main()
