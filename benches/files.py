"""Times files and datasets, against DuckDB where it can do the same, and checks the rows of every copy."""

import argparse
import http.client
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import data
from compare import Timing, report, timed
from databases import Postgres

from service import Json, Service, peak_megabytes

# Each reader infers its own types, so the values are compared as the source's.
DIGEST = """SELECT count(*), sum(hashtextextended(row(id::bigint, account::int, token::uuid, name, level::int,
    amount::numeric(12,2), score::float8, active, day, note, details::jsonb, seen::timestamp)::text, 0))
    FROM events"""
FILES: Json = {"type": "files", "path": "."}
FORMATS = ["csv", "parquet", "jsonl"]
ALL = [*(f"{kind}-to-postgres" for kind in FORMATS), *(f"postgres-to-{kind}" for kind in FORMATS), "datasets"]


class Bench:
    def __init__(self, folder: Path, rows: int, repeats: int) -> None:
        self.folder, self.repeats, self.source = folder, repeats, Postgres(folder)
        data.events(self.source, "events", rows)
        self.expected = self.source.one(DIGEST)

    def acequia(self, source: Json, destination: Json, table: Json) -> Timing:
        service = Service(self.folder)
        try:
            return timed(service, service.pipeline(source, destination, {"tables": [table]}))
        finally:
            service.stop()

    def duckdb(self, peer: str, database: Postgres, name: str) -> Timing:
        command = [sys.executable, Path(__file__).with_name("peers.py"), peer, database.url, self.folder / name]
        return Timing(*map(float, subprocess.run(command, capture_output=True, check=True).stdout.split()[-2:]))

    def load(self, contender: str, name: str) -> tuple[Timing, bool]:
        """With whether the rows are equal to the source's."""
        copy = Postgres(self.folder)
        copy.settle()
        ours = contender == "acequia"
        timing = (
            self.acequia(FILES, copy.connection, {"name": name}) if ours else self.duckdb("duckdb-load", copy, name)
        )
        is_equal = copy.one(DIGEST) == self.expected
        copy.drop()
        return timing, is_equal

    def export(self, contender: str, name: str) -> tuple[Timing, bool]:
        """Each one's file is read back by the other."""
        (self.folder / name).unlink(missing_ok=True)
        self.source.settle()
        if contender == "acequia":
            timing = self.acequia(self.source.connection, FILES, {"name": "events", "into": name})
        else:
            timing = self.duckdb("duckdb-export", self.source, name)
        return timing, self.load("duckdb" if contender == "acequia" else "acequia", name)[1]

    def compare(self, work: str) -> None:
        loads = work.endswith("postgres")
        name = f"events.{work.split('-')[0 if loads else 2]}"
        if work == "csv-to-postgres":
            self.source.copy_out("COPY events TO STDOUT (FORMAT csv, HEADER)", self.folder / name)
        elif work == "jsonl-to-postgres":
            self.source.copy_out("COPY (SELECT row_to_json(events) FROM events) TO STDOUT", self.folder / name)
        elif loads:
            self.duckdb("duckdb-export", self.source, name)
        timings: dict[str, list[Timing]] = {"acequia": [], "duckdb": []}
        unequal = set()
        for _ in range(self.repeats):
            for contender, taken in timings.items():
                timing, is_equal = (self.load if loads else self.export)(contender, name)
                taken.append(timing)
                unequal |= set() if is_equal else {contender}
        report(work, timings, unequal)

    def transfer(self, service: Service, method: str, path: str, file: Path) -> Timing:
        started, connection = time.perf_counter(), http.client.HTTPConnection(service.address, blocksize=1 << 20)
        with file.open("rb" if method == "PUT" else "wb") as content:
            headers = {"Authorization": f"Bearer {service.token}"}
            connection.request(method, f"/v1/datasets/{path}", content if method == "PUT" else None, headers)
            response = connection.getresponse()
            if response.status >= 300:
                raise RuntimeError(response.read())
            if method == "GET":
                shutil.copyfileobj(response, content, 1 << 20)
        return Timing(time.perf_counter() - started, peak_megabytes(service.process.pid))

    def datasets(self) -> None:
        """Acequia against itself. The rows go through every step before they are compared."""
        timings: dict[str, list[Timing]] = {step: [] for step in ["dump", "merge", "download", "upload", "load"]}
        file, unequal = self.folder / "download.csv", set()
        for _ in range(self.repeats):
            service, copy = Service(self.folder), Postgres(self.folder)
            for name, database in (("source", self.source), ("copy", copy)):
                service.call("POST", "/v1/connections", {"name": name} | database.connection)
            changed = {"name": "events", "where": "id % 20 = 0"}
            steps = {
                "dump": {"source": "source", "destination": {"dataset": "d", "mode": "overwrite"}},
                "merge": {"source": "source", "destination": {"dataset": "d", "mode": "merge"}, "tables": [changed]},
                "load": {"source": {"dataset": "up"}, "destination": "copy", "write_mode": "drop"},
            }
            for name, step in steps.items():
                service.define(name, [{"name": name, "type": "replicate", "tables": ["*"]} | step])
            copy.settle()
            timings["dump"].append(timed(service, "dump"))
            timings["merge"].append(timed(service, "merge"))
            timings["download"].append(self.transfer(service, "GET", "d/tables/events/download", file))
            timings["upload"].append(self.transfer(service, "PUT", "up/tables/events", file))
            timings["load"].append(timed(service, "load"))
            unequal |= set() if copy.one(DIGEST) == self.expected else set(timings) | {"acequia"}
            service.stop()
            copy.drop()
        report("datasets", timings, unequal)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", nargs="*", help=f"any of {', '.join(ALL)}; by default all")
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    print(f"{'work':24} {'by':8} {'median seconds':24} {'ratio':>6} {'peak MB':>8}  rows")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), arguments.rows, arguments.repeats)
        for work in arguments.work or ALL:
            if work == "datasets":
                bench.datasets()
            else:
                bench.compare(work)
        bench.source.drop()


if __name__ == "__main__":
    main()
