"""Time `mpplanner size` on ONNX files against importing onnx and onnx_ir alone.

python benchmarks/onnx_sizing.py MODEL.onnx ...
"""

import subprocess
import sys
import time
from pathlib import Path


def seconds(*arguments, runs=2):
    """The best of a few runs."""
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
        times.append(time.perf_counter() - start)
    return min(times)


if __name__ == "__main__":
    baseline = seconds("-c", "import onnx, onnx_ir", runs=3)
    print(f"import onnx, onnx_ir: {baseline:.2f} s")
    for path in sys.argv[1:]:
        taken = seconds("-m", "mpplanner", "size", path)
        print(f"{Path(path).name}: {taken:.2f} s, {taken / baseline:.2f} times that")
