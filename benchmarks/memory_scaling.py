"""Time scheduling and placement on generated graphs of 5,000 and 50,000 tasks.

Usage: python benchmarks/memory_scaling.py
"""

import random
import time

from mpplanner.resources.arena import place
from mpplanner.resources.dataflow import Dataflow, Task, peak
from mpplanner.resources.schedule import schedule

COUNTS = (5_000, 50_000)


def blocks_of_branches(count, width):
    """Blocks of `width` branches, three tasks deep, listed layer by layer."""
    reads = []
    while len(reads) < count:
        ends = [len(reads)] * width
        for _ in range(3):
            first = len(reads) + 1
            reads += [(end,) for end in ends]
            ends = list(range(first, first + width))
        reads.append(tuple(ends))
    return reads


def tangle(count, reach):
    """Each task reads two of the last `reach` results, so that no task splits the graph."""
    chance = random.Random(1)
    return [tuple(chance.choices(range(max(0, i - reach), i + 1), k=2)) for i in range(count)]


def main():
    families = {
        "4 branches": lambda count: blocks_of_branches(count, 4),
        "48 branches": lambda count: blocks_of_branches(count, 48),
        "random links": lambda count: tangle(count, 20),
    }
    print("| Graph | Tasks | Listed order | Lower bound | Scheduled | Placed | Seconds |")
    for name, family in families.items():
        for count in COUNTS:
            reads, chance = family(count), random.Random(0)
            sizes = tuple(16 * chance.randint(1, 4096) for _ in range(len(reads) + 1))
            tasks = tuple(Task(read, (index + 1,)) for index, read in enumerate(reads))
            flow = Dataflow(sizes, tasks, frozenset({len(reads)}))
            start = time.perf_counter()
            found = schedule(flow)
            arena = place(flow, found.order, 16)
            seconds = time.perf_counter() - start
            listed = peak(flow, range(len(tasks)))
            figures = (len(tasks), listed, found.lower_bound, found.peak, arena.size)
            print(f"| {name} |", *(f"{figure:,} |" for figure in figures), f"{seconds:.1f} |")


if __name__ == "__main__":
    main()
