"""Times bayesdec and its peers, each as a whole process, and prints a Markdown table.

python benchmarks/run.py [--wide] [--no-peers] [WORD ...]
"""

import argparse
import os
import platform
import runpy
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from case import Case

HERE = Path(__file__).parent
BAYESDEC = str(Path(sys.executable).with_name("bayesdec"))
FLOOR = [sys.executable, "-c", "import numpy, yaml, click"]
FORMATS = ("text", "json", "csv")
# A command runs up to this often, until it has used the seconds that it is allowed.
REPEATS = 5

# Starting each command from a small process keeps the harness's memory out of its peak.
METER = """
import os, sys
pid = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ,
                     file_actions=[(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)])
_, status, usage = os.wait4(pid, 0)
print(status, usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
"""


class Timing(NamedTuple):
    seconds: float
    megabytes: float


def measure(command: list[str], folder: Path, seconds: float) -> Timing | None:
    """The least CPU time of a few runs, or None if the command fails."""
    # An installed program has its bytecode compiled, so a checkout gets the same.
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    runs: list[Timing] = []
    while len(runs) < REPEATS and sum(run.seconds for run in runs) < seconds:
        meter = [sys.executable, "-S", "-c", METER, *command]
        done = subprocess.run(meter, cwd=folder, env=environment, capture_output=True, text=True)
        status, used, peak = done.stdout.split()
        if int(status):
            print(f"failed: {shlex.join(command)}\n{done.stderr[-500:]}", file=sys.stderr)
            return None
        runs.append(Timing(float(used), int(peak) / (1e6 if sys.platform == "darwin" else 1e3)))
    return min(runs)


def interfaces(case: Case, problem: Path, wide: bool) -> dict[str, list[str]]:
    name, *options = shlex.split(case.command)
    words = [name, str(problem), *options]
    if name in ("report", "check", "convert") or "--table" in options:
        return {"text": [BAYESDEC, *words]}
    if "--format" in options:
        return {options[options.index("--format") + 1]: [BAYESDEC, *words]}
    found = {form: [BAYESDEC, *words, "--format", form] for form in FORMATS}
    if not wide:
        return {"json": found["json"]}
    return found | {"Python": [sys.executable, str(HERE / "through_python.py"), *words]}


def row(case: Case, folder: Path, floor: float, wide: bool, peers: bool) -> list[str]:
    problem = case.make(folder)
    commands = interfaces(case, problem, wide)
    allowed = 0.4 if case.wide else 2.0
    timings = {form: measure(command, folder, allowed) for form, command in commands.items()}
    cells = {form: f"{t.seconds / floor:.1f}" if t else "fails" for form, t in timings.items()}
    ours = timings.get("json") or next(iter(timings.values()))
    targets, beside = [], []
    if ours and case.floors:
        targets.append(f"{case.floors:g} floors" + _verdict(ours.seconds <= case.floors * floor))
    if ours and case.megabytes:
        targets.append(f"{case.megabytes:g} MB" + _verdict(ours.megabytes <= case.megabytes))
    for peer in case.peers if peers and ours else ():
        script = [sys.executable, str(HERE / "peers" / peer.script), str(problem), *peer.args]
        if (theirs := measure(script, folder, allowed)) is None:
            beside.append(f"{peer.name} fails")
            continue
        ratio = theirs.seconds / ours.seconds
        beside.append(f"{ratio:.1f}× {peer.name} ({theirs.megabytes:,.0f} MB)")
        if peer.target:
            targets.append(f"{peer.target:g}×" + _verdict(ratio >= peer.target))
    peak = max((timing.megabytes for timing in timings.values() if timing), default=0)
    shown = [cells.get(form, "") for form in (*FORMATS, "Python")]
    return [case.name, *shown, f"{peak:,.0f}", "; ".join(beside), ", ".join(targets)]


def _verdict(met: bool) -> str:
    return "" if met else " (**missed**)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the areas or cases with one of these")
    parser.add_argument("--wide", action="store_true", help="every size, format and interface")
    parser.add_argument("--no-peers", action="store_true")
    chosen = parser.parse_args()
    sys.path.insert(0, str(HERE / "cases"))
    floor = measure(FLOOR, HERE, 5)
    # bayesdec keeps BLAS to one thread; left alone, its idle threads are a part of the floor.
    bare = measure(["/usr/bin/env", "OPENBLAS_NUM_THREADS=1", *FLOOR], HERE, 5)
    assert floor is not None
    assert bare is not None
    machine = f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}"
    print(f"One floor is {floor.seconds:.3f} s of CPU time ({machine});")
    print(f"with one BLAS thread the same import takes {bare.seconds:.3f} s.\n")
    header = ["work", "text", "JSON", "CSV", "Python", "MB", "speed beside peers", "target"]
    print("| " + " | ".join(header) + " |\n|---|--:|--:|--:|--:|--:|---|---|")
    for area in sorted((HERE / "cases").glob("*.py")):
        for case in runpy.run_path(str(area)).get("CASES", ()):
            wanted = any(word in f"{area.stem} {case.name}" for word in chosen.words or [""])
            if wanted and (chosen.wide or not case.wide):
                with tempfile.TemporaryDirectory() as folder:
                    cells = row(case, Path(folder), floor.seconds, chosen.wide, not chosen.no_peers)
                print("| " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
