"""Runs a step's script. The arguments are the folder with its files and its memory limit in MB."""

from __future__ import annotations

import datetime
import decimal
import json
import linecache
import os
import resource
import signal
import sys
import traceback

PASSING = 75


def end_with_the_service() -> None:
    """The service holds the other end of standard input, so its death ends the whole process group."""
    if os.fork() == 0:
        # A second fork keeps the watcher out of the script's own `os.wait()`.
        if os.fork() == 0:
            os.close(1)
            os.close(2)
            os.read(0, 1)
            os.killpg(0, signal.SIGKILL)
        os._exit(0)
    os.wait()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)


def exact(text: str) -> float | decimal.Decimal:
    number = decimal.Decimal(text)
    return float(text) if decimal.Decimal(repr(float(text))) == number else number


def encode(value: object) -> str:
    if isinstance(value, decimal.Decimal) and value.is_finite():
        return str(value)
    if isinstance(value, (datetime.date, datetime.time)):
        return json.dumps(value.isoformat())
    if isinstance(value, dict):
        return "{" + ",".join(f"{json.dumps(str(key))}:{encode(item)}" for key, item in value.items()) + "}"
    if isinstance(value, (list, tuple)):
        return "[" + ",".join(map(encode, value)) + "]"
    return json.dumps(value, allow_nan=False)


def run(code: str, variables: object, payload: bytes | None) -> str:
    linecache.cache["<script>"] = (len(code), None, code.splitlines(keepends=True), "<script>")
    # The script takes the place of this module, where `pickle` and `multiprocessing` look for its functions.
    script = sys.modules["__main__"] = type(sys)("__main__")
    vars(script).update(variables=variables, payload=payload, outputs={})
    try:
        exec(compile(code, "<script>", "exec"), vars(script))
    except SystemExit as ending:
        if ending.code not in (None, 0):
            raise
    if not isinstance(script.outputs, dict):
        raise TypeError("`outputs` must be a dictionary")
    return encode(script.outputs)


def main() -> int:
    folder, megabytes = sys.argv[1], int(sys.argv[2])
    del sys.argv[1:]
    end_with_the_service()
    with open(f"{folder}/input.json") as file:
        given = json.load(file, parse_float=exact)
    payload = None
    if os.path.exists(f"{folder}/payload"):
        with open(f"{folder}/payload", "rb") as file:
            payload = file.read()
        os.remove(file.name)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_DATA, (megabytes << 20, megabytes << 20))
    try:
        name, result, status = "outputs.json", run(given["code"], given["variables"], payload), 0
    except Exception as error:
        trace = error.__traceback__
        while trace and trace.tb_frame.f_code.co_filename != "<script>":
            trace = trace.tb_next
        traceback.print_exception(type(error), error, trace)
        name, result = "error.txt", f"{type(error).__name__}: {error}"
        if isinstance(error, MemoryError):
            result = f"it needs more than its {megabytes} MB of memory; see `memory_mb`"
        status = PASSING if isinstance(error, (ConnectionError, TimeoutError)) else 1
    with open(f"{folder}/{name}", "w", errors="replace") as file:
        file.write(result)
    return status


sys.exit(main())
