"""Floods a shared endpoint through a crash, and weighs an idle service with many schedules against one with none."""

import argparse
import http.client
import json
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from databases import Database, Postgres, Sqlite

from service import Json, Service

CALLERS = 32
STEPS: list[Json] = [{"name": "set", "type": "variables", "set": {"a": "1 + 1"}}]


def deliver(address: str, path: str, delivery: int) -> str:
    """Sends it until it is answered, as a webhook's sender does. Returns its run."""
    while True:
        try:
            with closing(http.client.HTTPConnection(address)) as connection:
                connection.request("POST", path, json.dumps({"order": delivery}), {"Idempotency-Key": str(delivery)})
                return json.load(connection.getresponse())["run_id"]
        except (OSError, http.client.HTTPException):
            time.sleep(0.05)


def all_runs(service: Service) -> list[Json]:
    pages = [service.call("GET", "/v1/runs?limit=1000")]
    while cursor := pages[-1]["next_cursor"]:
        pages.append(service.call("GET", f"/v1/runs?limit=1000&cursor={cursor}"))
    return [run for page in pages for run in page["items"]]


def flood(folder: Path, store: Database, calls: int) -> None:
    service = Service(folder, {"ACEQUIA_DATABASE_URL": store.url})
    pipeline = f"/v1/pipelines/{service.define('hooked', STEPS)}"
    service.call("POST", f"{pipeline}/publish")
    token = service.call("POST", f"{pipeline}/endpoints", {"name": "flood", "rate_limit": 1_000_000})["token"]
    started = time.perf_counter()
    with ThreadPoolExecutor(CALLERS) as callers:
        answers = [callers.submit(deliver, service.address, f"/hooks/{token}", n) for n in range(calls)]
        answers[calls // 2].result()
        service.crash()
        accepted = {answer.result() for answer in answers}
    answered = time.perf_counter() - started
    while service.call("GET", "/v1/runs?status=queued,running&limit=1")["items"]:
        time.sleep(0.1)
    ended, runs = time.perf_counter() - started, all_runs(service)
    service.stop()
    if not len(accepted) == len(runs) == calls or {r["id"] for r in runs if r["status"] == "succeeded"} != accepted:
        raise RuntimeError(f"{calls} calls were given {len(accepted)} runs, and there are {len(runs)}")
    print(f"  {calls:,} calls, one succeeded run each: all answered in {answered:.1f} s, all run in {ended:.1f} s")


def busy_seconds(service: Service) -> float:
    threads = Path(f"/proc/{service.process.pid}/task").iterdir()
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9


def idle(folder: Path, stores: list[Database], pipelines: int, seconds: int) -> None:
    bare, full = services = [Service(folder, {"ACEQUIA_DATABASE_URL": store.url}) for store in stores]
    for place in range(pipelines):
        pipeline = f"/v1/pipelines/{full.define(f'p{place}', STEPS)}"
        full.call("PUT", f"{pipeline}/schedule", {"type": "every", "every": 1 + place % 365, "unit": "hour"})
        full.call("POST", f"{pipeline}/publish")
    # Spare threads end in this time, and would take their counts with them.
    time.sleep(15)
    before = [busy_seconds(service) for service in services]
    time.sleep(seconds)
    none, many = [(busy_seconds(one) - start) / seconds for one, start in zip(services, before, strict=True)]
    print(f"  Idle: {none:.3%} of a core with no pipeline, {many:.3%} with {pipelines:,} scheduled ones")
    bare.stop()
    full.stop()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", nargs="*", help="flood or idle; by default both")
    parser.add_argument("--count", type=int, default=10_000, help="calls, and scheduled pipelines")
    parser.add_argument("--idle-seconds", type=int, default=20)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        for kind in [Sqlite, Postgres]:
            print(f"With {kind.__name__} as the service's database", flush=True)
            stores = [kind(Path(name)) for _ in range(3)]
            if "flood" in (arguments.work or ["flood"]):
                flood(Path(name), stores[0], arguments.count)
            if "idle" in (arguments.work or ["idle"]):
                idle(Path(name), stores[1:], arguments.count, arguments.idle_seconds)
            for store in stores:
                store.drop()


if __name__ == "__main__":
    main()
