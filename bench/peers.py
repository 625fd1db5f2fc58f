"""The systems that a user might choose instead, each on one thread."""

import re
import socket
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import private_set_intersection.python as openmined_psi

from .data import Data, label, require_answer
from .product import Query, median

APSI_PARAMETERS = "1M-5535.json"


@dataclass(frozen=True)
class Peer:
    setup_seconds: float
    query: Query
    download_bytes: int = 0


def openmined(data: Data, runs: int) -> Peer:
    """Both sides in this process, with no network or files, at our false-match rate."""
    server = openmined_psi.server.CreateWithNewKey(True)
    keys, rate = data.server, len(data.client) * 2.0**-40
    started = time.perf_counter()
    setup = server.CreateSetupMessage(rate, len(data.client), keys, openmined_psi.DataStructure.GCS)
    setup_seconds = time.perf_counter() - started

    def query() -> Query:
        started = time.perf_counter()
        client = openmined_psi.client.CreateWithNewKey(True)
        request = client.CreateRequest(data.client)
        response = server.ProcessRequest(request)
        positions = client.GetIntersection(setup, response)
        seconds = time.perf_counter() - started
        require_answer("OpenMined", [data.client[at] for at in positions], data.matches)
        return Query(seconds, request.ByteSize() + response.ByteSize())

    return Peer(setup_seconds, median(runs, query), setup.ByteSize())


@dataclass(frozen=True)
class Apsi:
    """An installed Microsoft APSI with its two example programs."""

    programs: Path
    parameters: Path

    @classmethod
    def find(cls, directory: Path) -> "Apsi":
        parameters = next(directory.rglob(APSI_PARAMETERS), None)
        if parameters is None or not (directory / "bin/sender_cli").exists():
            wanted = f"bin/sender_cli, bin/receiver_cli and {APSI_PARAMETERS}"
            raise SystemExit(f"APSI_DIR must hold {wanted}")
        return cls(directory / "bin", parameters)

    def measure(self, data: Data, runs: int, scratch: Path, *, labeled: bool) -> Peer:
        def rows(keys: list[str]) -> list[str]:
            return [f"{key},{label(key)}" for key in keys] if labeled else keys

        table, asked, found = (scratch / f"apsi-{name}.csv" for name in ("table", "asked", "found"))
        table.write_text("\n".join(rows(data.server)) + "\n")
        asked.write_text("\n".join(data.client) + "\n")
        port = free_port()
        common = ["--threads", "1", "--port", str(port)]

        def query() -> Query:
            found.unlink(missing_ok=True)
            command = [str(self.programs / "receiver_cli"), *common, "--ipAddr", "127.0.0.1"]
            command += ["--queryFile", str(asked), "--outFile", str(found)]
            started = time.perf_counter()
            log = subprocess.run(command, capture_output=True, text=True, check=True, timeout=1800)
            seconds = time.perf_counter() - started
            require_answer("APSI", found.read_text().splitlines(), rows(data.matches))
            (kilobytes,) = re.findall(r"Communication total: (\d+) KB", log.stdout + log.stderr)
            return Query(seconds, int(kilobytes) * 1024)

        command = [str(self.programs / "sender_cli"), *common]
        command += ["--dbFile", str(table), "--paramsFile", str(self.parameters)]
        log = scratch / "apsi-sender.log"
        started = time.perf_counter()
        with log.open("w") as out, subprocess.Popen(command, stdout=out, stderr=out) as sender:
            try:
                while not is_listening(port):
                    if sender.poll() is not None:
                        raise RuntimeError(f"APSI's sender failed:\n{log.read_text()}")
                    time.sleep(0.02)
                return Peer(time.perf_counter() - started, median(runs, query))
            finally:
                sender.kill()


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
