"""Peak memory and time to draw windows from ever larger tables, each in a process of its own.

    python benchmarks/large_table.py [MEGABYTES ...]

The tables are a logger's: a time, six channels and a label. They are written to a temporary folder.
"""

import multiprocessing
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import mpplanner as mp
from mpplanner.graph.model import Graph, Node, Tensor
from mpplanner.simulation.data.binding import Signature
from mpplanner.simulation.data.file_samples import FileSamples

ROWS = 2000  # of one activity


def write(path, size):
    values = np.random.default_rng(0).normal(0, 5, (ROWS, 6))
    cells = [",".join(f"{x:.4f}" for x in row) for row in values]
    with path.open("w") as file:
        written, second = file.write("time,ax,ay,az,gx,gy,gz,label\n"), 0
        while written < size:
            label = ("idle", "walk", "run")[second % 3]
            rows = (f"{second}.{5 * i:04d},{row},{label}\n" for i, row in enumerate(cells))
            written, second = written + file.write("".join(rows)), second + 1
    return second * ROWS


def read(path):
    tensors = {"x": Tensor("x", (1, 128, 6)), "y": Tensor("y", (1, 3))}
    graph = Graph(tensors, (Node("layer", "linear", ("x",), ("y",)),), ("x",), ("y",))
    start = time.process_time()
    (batch,) = FileSamples(mp.Files(path, hop=64), Signature(("x",), ("x",)), graph, 1024).batches()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return len(batch.parts), peak, time.process_time() - start


def main():
    print("| Table, MB | Rows | Windows drawn | Peak, MiB | CPU seconds |")
    print("|" + "--:|" * 5)
    for megabytes in map(int, sys.argv[1:] or (10, 100, 1000)):
        with tempfile.TemporaryDirectory() as folder:
            rows = write(path := Path(folder) / "log.csv", megabytes * 10**6)
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                windows, peak, seconds = pool.apply(read, (path,))
        print(
            f"| {megabytes:,} | {rows:,} | {windows:,} | {peak:.0f} | {seconds:.1f} |", flush=True
        )


if __name__ == "__main__":
    main()
