"""Accuracy, time and memory of mpplanner beside its peers, each in a process of its own.

    python benchmarks/compare.py --data DATA --peers-python PYTHON [ROW ...]

DATA holds imagenet-samples/, onnx/, samples/ and text/. PYTHON is an environment that has MCT and
NNCF as well as this package. The rows are in peers/rows.py; all of them take some hours.
"""

import argparse
import functools
import hashlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from peers import chart, tasks
from peers.rows import ROWS

import mpplanner as mp

TITLES = {"mct": "MCT", "nncf": "NNCF"}


class Bench:
    def __init__(self, options, folder):
        self.options, self.folder = options, folder

    def run(self, task, name, **settings):
        """One contender's result. Rows that share a contender share its run."""
        job = json.dumps([task, str(self.options.data.resolve()), name, settings], sort_keys=True)
        path = self.folder.resolve() / f"{hashlib.sha256(job.encode()).hexdigest()[:16]}.pt"
        if not path.exists():
            python = self.options.peers_python if name in TITLES else sys.executable
            command = [python, "-m", "peers.contenders", job, path]
            done = subprocess.run(command, capture_output=True, cwd=Path(__file__).parent)
            if done.returncode:
                sys.exit(f"{job} failed:\n{done.stderr.decode()[-3000:]}")
        return torch.load(path, weights_only=True)

    def contenders(self, row):
        """Each title with its result."""
        graph = _graph(row.task, self.options.data, row.target, row.accounting, *row.rule.items())
        limits = mp.analyze(graph, target_ru=mp.ResourceUtilization(**row.budget)).budget
        ours = functools.partial(
            self.run, row.task, "mpplanner", target=row.target, accounting=row.accounting
        )
        yield "mpplanner", ours(budget=row.budget, rule=row.rule, effort=row.effort)
        uniform = () if self.options.no_uniform else _widest_uniform(graph, limits, row.rule)
        for weight, activation in uniform:
            rule = row.rule | {"weight_bits": weight, "activation_bits": activation}
            title = f"uniform W{weight}" + ("" if activation == "float" else f"A{activation}")
            yield title, ours(budget={}, rule=rule, effort="default")
        if row.peer and self.options.peers_python:
            mct = {
                "weights_memory": limits.weights_memory,
                "tuning_epochs": self.options.mct_tuning,
            }
            for variant, settings in row.peer_settings.items():
                result = self.run(row.task, row.peer, **(mct if row.peer == "mct" else settings))
                yield TITLES[row.peer] + variant, result

    def records(self, name):
        row = ROWS[name]
        exact = self.run(row.task, "float")
        wanted = exact["logits"].double().log_softmax(1)
        for title, result in self.contenders(row):
            found = result.pop("logits").double().log_softmax(1)
            kl = float((wanted.exp() * (wanted - found)).sum(1).mean())
            yield {"row": name, "title": title, "kl": kl, "float": exact["metric"], **result}


@functools.lru_cache(1)
def _graph(title, data, target, accounting, *rule):
    task = tasks.load(title, data)
    batch, _ = next(iter(task.batches("calibration")))
    rules = [mp.Rule("*", **dict(rule))] if rule else []
    return mp.prepare(task.planned(), [batch], target, accounting=accounting, rules=rules)


def _widest_uniform(graph, limits, rule):
    """The (weight, activation) widths that fit, less those that another beats in both.

    8-bit activations stand beside 16, since a budget on weights leaves a plan's at 8.
    """
    activations = [rule["activation_bits"]] if "activation_bits" in rule else [16, 8, 4]
    fitting = []
    for weight, activation in ((w, a) for w in (8, 4, 2) for a in activations):
        rules = [mp.Rule("*", **rule | {"weight_bits": weight, "activation_bits": activation})]
        try:
            fits = not mp.requires_mixed_precision(graph, limits, rules=rules)
        except mp.TargetError:
            continue
        rivals = [(w, a) for w, a in fitting if (a, activation) != (16, 8)]
        if fits and not any(w >= weight and a >= activation for w, a in rivals):
            fitting.append((weight, activation))
    return fitting


def _line(record):
    return (
        "| {row} | {title} | {kl:.4f} | {metric:.2f} | {float:.2f} | {bytes:,} | {seconds:.1f} | "
    ).format(**record) + f"{record['peak'] / 1e9:.2f} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--peers-python", help="Without it, the peers are left out.")
    parser.add_argument("--no-uniform", action="store_true", help="Leave out the uniform plans.")
    parser.add_argument("--mct-tuning", type=int, default=0, metavar="EPOCHS")
    parser.add_argument(
        "--keep", type=Path, help="Keep the runs in this folder, and resume from it."
    )
    parser.add_argument("--chart", type=Path, help="An SVG file to write.")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"There is no row {unknown.pop()}.")
    print("| Row | Contender | KL | Metric | In float | Weights, B | Seconds | Peak, GB |")
    print("|---|---|" + "--:|" * 6)
    records = []
    with tempfile.TemporaryDirectory() as temporary:
        bench = Bench(options, options.keep or Path(temporary))
        bench.folder.mkdir(parents=True, exist_ok=True)
        for name in options.rows or ROWS:
            for record in bench.records(name):
                records.append(record)
                print(_line(record), flush=True)
    if options.chart:
        options.chart.write_text(chart.svg(records))


if __name__ == "__main__":
    main()
