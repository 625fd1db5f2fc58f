"""SecretFlow's RR22, from file to file, as two processes on loopback."""

import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from ..peers import free_port
from ..whole import WholeRun

HERE = Path(__file__).parent


@dataclass(frozen=True)
class SecretFlow:
    python: Path

    @classmethod
    def find(cls) -> "SecretFlow | None":
        """In the environment that `make bench` has made for it, if it could."""
        environment = os.environ.get("SECRETFLOW_VENV")
        return cls(Path(environment, "bin/python")) if environment else None

    def intersect(self, asked: Path, table: Path, answer: Path) -> WholeRun:
        """Both files have the column `email`."""
        # It keeps what it learns of a file beside it. For the table that is fair, as ours has an
        # index, but the list is to be new each time.
        asked.with_name(f"{asked.name}.meta").unlink(missing_ok=True)
        ports = [str(free_port()), str(free_port())]
        settings = {"OMP_NUM_THREADS": "1", "YACL_NUM_THREADS": "1", "TMPDIR": str(answer.parent)}

        def side(rank: int) -> list[float]:
            files = [(asked, answer), (table, answer.with_suffix(".unused"))][rank]
            done = subprocess.run(
                [self.python, HERE / "party.py", str(rank), *files, *ports],
                env=os.environ | settings,
                capture_output=True,
                text=True,
                timeout=1800,
                check=False,
            )
            # It leaves a trace of each run behind.
            for trace in re.findall(r"Trace has been written to (\S+\.trace)", done.stdout):
                Path(trace).unlink(missing_ok=True)
            figures = re.search(r"figures: (.*)", done.stdout)
            if done.returncode != 0 or figures is None:
                raise RuntimeError(f"SecretFlow failed:\n{done.stdout}{done.stderr}")
            return [float(figure) for figure in figures[1].split()]

        with ThreadPoolExecutor(2) as pool:
            seconds, used, received = zip(*pool.map(side, range(2)), strict=True)
        return WholeRun("RR22", seconds[0], used[0], used[1], int(sum(received)))
