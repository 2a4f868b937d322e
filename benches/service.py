"""Starts the release build and drives it over HTTP."""

import http.client
import json
import re
import secrets
import subprocess
import uuid
from pathlib import Path
from typing import Any

BINARY = Path(__file__).parent.parent / "target/release/acequia"

Json = dict[str, Any]


def peak_megabytes(pid: int) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


class Client:
    def __init__(self, address: str, token: str = "") -> None:
        self.address, self.token = address, token

    def call(self, method: str, path: str, body: Json | None = None) -> Json:
        connection = http.client.HTTPConnection(self.address)
        connection.request(method, path, body and json.dumps(body), {"Authorization": f"Bearer {self.token}"})
        response = connection.getresponse()
        answer = json.load(response)
        connection.close()
        if response.status >= 300:
            raise RuntimeError(answer)
        return answer


class Service(Client):
    """A service with default settings, in a folder of its own."""

    def __init__(self, folder: Path, own_settings: dict[str, str] | None = None) -> None:
        password = secrets.token_urlsafe()
        self.settings = {
            "ACEQUIA_LISTEN": "127.0.0.1:0",
            "ACEQUIA_DATA_DIR": str(folder / uuid.uuid4().hex),
            "ACEQUIA_FILES_DIR": str(folder),
            "ACEQUIA_ADMIN_PASSWORD": password,
            "ACEQUIA_LOG": "warn",
        } | (own_settings or {})
        super().__init__(self.start())
        login = self.call("POST", "/v1/auth/login", {"email": "admin@localhost", "password": password})
        self.token = login["access_token"]

    def start(self) -> str:
        self.process = subprocess.Popen([BINARY, "serve"], env=self.settings, stdout=subprocess.PIPE, text=True)
        return re.findall(r"http://([\d.:]+)", self.process.stdout.readline())[0]

    def crash(self) -> None:
        """Kills it, and starts it again at the same address."""
        self.process.kill()
        self.process.wait()
        self.settings["ACEQUIA_LISTEN"] = self.address
        self.start()

    def pipeline(self, source: Json, destination: Json, options: Json) -> str:
        name = uuid.uuid4().hex[:12]
        usual = {} if "type" in options else {"type": "replicate", "write_mode": "drop"}
        step = {"name": "copy", "tables": ["*"]} | usual | options
        for role, settings in (("source", source), ("destination", destination)):
            step[role] = self.call("POST", "/v1/connections", {"name": f"{role}-{name}"} | settings)["name"]
        return self.define(name, [step])

    def define(self, name: str, steps: list[Json]) -> str:
        return self.call("POST", "/v1/pipelines", {"name": name, "definition": {"steps": steps}})["name"]

    def change(self, pipeline: str, options: Json) -> None:
        path = f"/v1/pipelines/{pipeline}/definition"
        self.call("PUT", path, {"steps": [self.call("GET", path)["steps"][0] | options]})

    def run(self, pipeline: str) -> Json:
        run = self.call("POST", f"/v1/pipelines/{pipeline}/runs?wait=3600")
        if run["status"] != "succeeded":
            raise RuntimeError(run["error"])
        return run

    def stop(self) -> None:
        self.process.terminate()
        self.process.wait()
