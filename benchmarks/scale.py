"""How time and memory grow: with the samples, with the budgets, and with the model.

    python benchmarks/scale.py --data DATA [JOB ...]

Each job runs in a process of its own. The searches are of ResNet-18 on imx500@1.0, nominal.
"""

import argparse
import functools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LLAMA_7B = {
    "model_type": "llama",
    "architectures": ["LlamaForCausalLM"],
    "hidden_size": 4096,
    "intermediate_size": 11008,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "vocab_size": 32000,
}


def search(data, samples=128, points=0, cache=False):
    """Seconds from the float model to the plans. Pictures stream from their files."""
    import torch._dynamo  # noqa: F401  (not to be timed)
    from peers import tasks

    import mpplanner as mp
    import mpplanner.api

    task = tasks.load("ResNet-18", data)
    task.calibration, model = samples, task.module()
    config = mp.SearchConfig(device_limits=False, cache=cache)
    shared = {"config": config, "accounting": "nominal"}
    batches = functools.partial(task.batches, "calibration")
    if cache:
        mp.search(model, batches, "imx500@1.0", mp.ResourceUtilization("40%"), **shared)
    start = time.perf_counter()
    if points:
        assert len(mp.sweep(model, batches, "imx500@1.0", points=points, **shared)) == points
    else:
        mp.search(model, batches, "imx500@1.0", mp.ResourceUtilization("50%"), **shared)
    return time.perf_counter() - start


def size_llama(data):
    """Seconds for the whole command, imports included."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(LLAMA_7B))
        command = [Path(sys.executable).with_name("mpplanner"), "size", f"hf:{folder}", "--json"]
        start = time.perf_counter()
        done = subprocess.run(command, stdout=subprocess.PIPE, check=True)
    assert json.loads(done.stdout)["parameters"] == 6_738_415_616
    return time.perf_counter() - start


JOBS = {
    "search": search,
    "sweep-10-points": functools.partial(search, points=10),
    "second-budget": functools.partial(search, cache=True),
    "100-samples": functools.partial(search, samples=100),
    "1000-samples": functools.partial(search, samples=1000),
    "size-llama-7b": size_llama,
}


def measured(name, data):
    """A job's seconds, and the peak resident bytes of its processes."""
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, __file__, "--data", data, "--here", name]
        environment = os.environ | {"MPPLANNER_CACHE": cache}
        child = subprocess.Popen(command, stdout=subprocess.PIPE, env=environment)
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{name} failed.")
    return float(output), usage.ru_maxrss * 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(JOBS))
    parser.add_argument("--data", required=True)
    parser.add_argument("--here", choices=JOBS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.here:
        return print(JOBS[options.here](options.data))
    print("| Job | Seconds | Peak, GB |\n|---|--:|--:|")
    for name in options.jobs or JOBS:
        seconds, peak = measured(name, options.data)
        print(f"| {name} | {seconds:.1f} | {peak / 1e9:.2f} |", flush=True)


if __name__ == "__main__":
    main()
