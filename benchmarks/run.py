"""Times bayesdec and its peers, each as a whole process, and prints Markdown tables."""

import argparse
import os
import platform
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from case import HERE, Case, Family, Peer, Refusal, declared
from meter import Timing, measure

BAYESDEC = str(Path(sys.executable).with_name("bayesdec"))
FLOOR = [sys.executable, "-c", "import numpy, yaml, click"]
DOCUMENTS = ("report", "convert", "check")
REFUSED_WITHIN = Timing(seconds=5, megabytes=500)


def interfaces(command: str, problem: Path) -> dict[str, list[str]]:
    """Each way to run a command: text, JSON, CSV and Python, as far as it has them."""
    name, *options = shlex.split(command)
    words = [name, str(problem), *options]
    script = {"Python": [sys.executable, str(HERE / "through_python.py"), *words]}
    if name == "check" or not {"--format", "--table", "--fractions", "--plot"}.isdisjoint(options):
        return {"own": [BAYESDEC, *words]}
    if name in DOCUMENTS:
        return {"own": [BAYESDEC, *words]} | script
    return {form: [BAYESDEC, *words, "--format", form] for form in ("text", "json", "csv")} | script


class Run(NamedTuple):
    """One run of the benchmarks. Each method gives the rows of a table for one declared item."""

    floor: float
    peers: bool

    def target(self, case: Case, folder: Path) -> Iterator[list[str]]:
        problem = case.make(folder)
        ways = interfaces(case.command, problem)
        if (ours := measure(ways.get("json") or ways["own"], folder, 2)) is None:
            yield [case.name, "**fails**", "", "", ""]
            return
        floors = ours.seconds / self.floor
        goals = [(f"{case.floors:g} floors", floors <= case.floors)] if case.floors else []
        if case.megabytes:
            goals.append((f"{case.megabytes:g} MB", ours.megabytes <= case.megabytes))
        beside = []
        for peer, theirs in self._of_peers(case.peers, problem, folder):
            ratio = theirs.seconds / ours.seconds
            beside.append(f"{ratio:.1f}× {peer.name} ({theirs.megabytes:,.0f} MB)")
            if peer.target:
                goals.append((f"{peer.target:g}×", ratio >= peer.target))
        targets = ", ".join(goal + _verdict(met) for goal, met in goals)
        yield [case.name, f"{floors:.1f}", f"{ours.megabytes:,.0f}", "; ".join(beside), targets]

    def grid(self, family: Family, folder: Path) -> Iterator[list[str]]:
        problems = []
        for size in family.sizes:
            (folder / str(size)).mkdir()
            problems.append(family.make(size, folder / str(size)))
        yield [f"**{family.name}**", *(f"**{size:,}**" for size in family.sizes), "", ""]
        for command in family.commands:
            runs = [
                {way: measure(words, folder, 0.1) for way, words in interfaces(command, p).items()}
                for p in problems
            ]
            yield [f"`{command}`", *map(self._floors, runs), *_growth_and_peak(*runs[1:])]
            if command == family.commands[0] and self.peers:
                yield from self._ratios(family.peers, problems, runs, folder)

    def refusal(self, refusal: Refusal, folder: Path) -> Iterator[list[str]]:
        name, *options = shlex.split(refusal.command)
        words = [BAYESDEC, name, str(refusal.make(folder)), *options]
        if (took := measure(words, folder, 0.1, f"too many {refusal.limit}:")) is None:
            yield [refusal.limit, "**not refused**", ""]
            return
        yield [
            refusal.limit,
            f"{took.seconds:.2f}" + _verdict(took.seconds <= REFUSED_WITHIN.seconds),
            f"{took.megabytes:,.0f}" + _verdict(took.megabytes <= REFUSED_WITHIN.megabytes),
        ]

    def _floors(self, timings: dict[str, Timing | None]) -> str:
        cells = (f"{t.seconds / self.floor:.1f}" if t else "**fails**" for t in timings.values())
        return " / ".join(cells)

    def _of_peers(
        self, peers: tuple[Peer, ...], problem: Path, folder: Path
    ) -> Iterator[tuple[Peer, Timing]]:
        for peer in peers if self.peers else ():
            script = [sys.executable, str(HERE / "peers" / peer.script), str(problem), *peer.args]
            if theirs := measure(script, folder, 1):
                yield peer, theirs

    def _ratios(
        self,
        peers: tuple[Peer, ...],
        problems: list[Path],
        runs: list[dict[str, Timing | None]],
        folder: Path,
    ) -> Iterator[list[str]]:
        for peer in peers:
            cells, peak = [], ""
            for problem, timings in zip(problems, runs, strict=True):
                theirs = dict(self._of_peers((peer,), problem, folder)).get(peer)
                ours = timings.get("json") or timings.get("own")
                cells.append(f"{theirs.seconds / ours.seconds:.1f}×" if theirs and ours else "")
                peak = f"{theirs.megabytes:,.0f}" if theirs else ""
            yield [f"speed beside {peer.name}", *cells, "", peak]


def _growth_and_peak(
    large: dict[str, Timing | None], tenfold: dict[str, Timing | None]
) -> list[str]:
    pairs = [(a, b) for a, b in zip(large.values(), tenfold.values(), strict=True) if a and b]
    growth = sum(b.seconds for _, b in pairs) / sum(a.seconds for a, _ in pairs) if pairs else 0
    return [f"{growth:.1f}×", f"{max((b.megabytes for _, b in pairs), default=0):,.0f}"]


def _verdict(met: bool) -> str:
    return "" if met else " (**missed**)"


# For each table: the list that it times, the rows of one item, and its header.
TABLES = {
    "targets": ("CASES", Run.target, "work | floors | MB | speed beside peers | target", "-rr--"),
    "grid": ("FAMILIES", Run.grid, "work | small | large | tenfold | growth | MB", "-rrrrr"),
    "limits": ("REFUSALS", Run.refusal, "refusing too many | seconds | MB", "-rr"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the areas or items with one of these")
    parser.add_argument("--table", action="append", choices=TABLES, help="only this table")
    parser.add_argument("--command", help="in the grid, only the commands that start so")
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
    print(f"with one BLAS thread the same import takes {bare.seconds:.3f} s.")
    run = Run(floor.seconds, not chosen.no_peers)
    for table in chosen.table or TABLES:
        items, rows, header, sides = TABLES[table]
        print(f"\n## {table.capitalize()}\n\n| {header} |")
        print("".join("|--:" if side == "r" else "|---" for side in sides) + "|")
        for area, item in declared(items):
            if not any(word in f"{area} {item[0]}" for word in chosen.words or [""]):
                continue
            if isinstance(item, Family) and chosen.command:
                commands = tuple(c for c in item.commands if c.startswith(chosen.command))
                item = item._replace(commands=commands)
            with TemporaryDirectory() as folder:
                for cells in rows(run, item, Path(folder)):
                    print("| " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
