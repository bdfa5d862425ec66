"""The CPU time and peak memory of a whole process."""

import os
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

_REPEATS = 5

# Starting each command from a small process keeps the harness's memory out of its peak.
_METER = """
import os, sys
pid = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ,
                     file_actions=[(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)])
_, status, usage = os.wait4(pid, 0)
print(os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
"""


class Timing(NamedTuple):
    seconds: float
    megabytes: float


def measure(command: list[str], folder: Path, seconds: float, refusal: str = "") -> Timing | None:
    """The least of up to five runs, which stop once they have used `seconds`.

    None if the command fails or, where the words of a `refusal` are due, does not say them.
    """
    # An installed program has its bytecode compiled, so a checkout gets the same.
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    runs: list[Timing] = []
    while len(runs) < _REPEATS and sum(run.seconds for run in runs) < seconds:
        meter = [sys.executable, "-S", "-c", _METER, *command]
        done = subprocess.run(meter, cwd=folder, env=environment, capture_output=True, text=True)
        status, used, peak = done.stdout.split()
        if int(status) != (2 if refusal else 0) or refusal not in done.stderr:
            print(f"status {status}: {shlex.join(command)}\n{done.stderr[-500:]}", file=sys.stderr)
            return None
        runs.append(Timing(float(used), int(peak) / (1e6 if sys.platform == "darwin" else 1e3)))
    return min(runs)
