"""Size, plan and apply many architectures as their libraries build them, and count what works.

    python benchmarks/coverage_run.py [NAME ...]

A model works if `analyze` sizes it, an all-float plan computes its outputs on unseen samples, and
a plan at three quarters of the 8-bit weights keeps that budget and returns the same structure.
"""

import argparse
import multiprocessing
import sys
import traceback
import warnings

import torch
from coverage_models import MODELS
from torch.utils._pytree import tree_flatten

import mpplanner as mp

SAMPLES, UNSEEN = 8, 3
TOLERANCE = 0.01  # of the change in an output when other samples are given
CONFIG = mp.SearchConfig(effort="fast", cache=False)
BUDGET = mp.ResourceUtilization(weights_memory="75%")
ALL_FLOAT = [mp.Rule("*", weight_bits="float", activation_bits="float")]


class CheckError(Exception):
    """The product raised nothing, and its result is wrong."""


def call(model, batch):
    with torch.no_grad():
        return model(**batch) if isinstance(batch, dict) else model(batch)


def without_cache(model):
    """A plan counts a generator's key-value cache, and does not return it."""
    for module in model.modules():
        if getattr(getattr(module, "config", None), "use_cache", False):
            module.config.use_cache = False
    return model


def enliven(model, batch):
    """Fresh models hide faults: zero scales switch branches off, and norms are the identity."""
    for name, parameter in model.named_parameters():
        if parameter.is_floating_point() and parameter.min() == parameter.max():
            if "bias" in name or parameter.squeeze().ndim > 1:
                parameter.data.normal_(0, 0.05)
            else:
                parameter.data.uniform_(0.5, 1)
    for name, buffer in model.named_buffers():
        if name.endswith("codebook.embed"):  # all zeros until it is trained
            buffer.normal_(0, 0.3)
    model.eval()
    norms = [m for m in model.modules() if isinstance(m, torch.nn.modules.batchnorm._BatchNorm)]
    for norm in norms:  # statistics that fit the data keep the signal alive through deep models
        norm.train().momentum = 1.0
    call(model, batch)
    for norm in norms:
        norm.eval().running_var += 0.1 * norm.running_var.mean()
    return model


def paired(found, expected):
    """The tensors of two results, which must be nested, shaped and typed alike."""
    (found, structure), (expected, wanted) = tree_flatten(found), tree_flatten(expected)
    if structure != wanted:
        raise CheckError("The result has another structure.")
    pairs = [pair for pair in zip(found, expected, strict=True) if torch.is_tensor(pair[1])]
    for one, other in pairs:
        if (one.shape, one.dtype) != (other.shape, other.dtype):
            raise CheckError(f"A result has the shape {one.shape}, not {other.shape}.")
    return [(one.double(), other.double()) for one, other in pairs]


def float_error(found, expected, others):
    """The worst error, as a share of what other samples change. Ignoring the input gives 1."""
    errors = []
    for (one, exact), (other, _) in zip(
        paired(found, expected), paired(others, expected), strict=True
    ):
        error, change = (float((x - exact).nan_to_num(1e9).norm()) for x in (one, other))
        if change:
            errors.append(error / change)
        elif error > 1e-5 * float(exact.norm()):
            raise CheckError("A result that does not depend on the input is wrong.")
    if not errors:
        raise CheckError("No result depends on the input, so the check would show nothing.")
    return max(errors)


def check(case):
    torch.manual_seed(0)
    model = enliven(case.build(), case.batch(SAMPLES))
    data, unseen = [case.batch(SAMPLES)], case.batch(UNSEEN)
    graph = mp.prepare(model, data)
    analysis = mp.analyze(graph)

    expected = call(without_cache(model), unseen)
    in_float = mp.search(graph, data, rules=ALL_FLOAT, config=CONFIG).apply()
    error = float_error(call(in_float, unseen), expected, call(model, case.batch(UNSEEN)))
    if error > TOLERANCE:
        raise CheckError(f"The prepared graph is off by {error:.2g}.")

    plan = mp.search(graph, data, target_ru=BUDGET, config=CONFIG)
    if not plan.budget.is_satisfied_by(plan.resource_utilization):
        raise CheckError("The plan breaks its budget.")
    if not all(x.isfinite().all() for x, _ in paired(call(plan.apply(), unseen), expected)):
        raise CheckError("The quantized model's results are not finite.")
    uncosted = sorted({name.rpartition(" ")[2].strip("()") for name in analysis.uncosted})
    figures = f"{analysis.parameters:,} parameters, {analysis.macs:,} MACs, error {error:.0e}"
    return figures + (f"; uncosted: {', '.join(uncosted)}" if uncosted else "")


def report(name):
    try:
        outcome, detail = "works", check(MODELS[name])
    except mp.MPPlannerError as error:
        outcome, detail = "refused", str(error)
    except Exception as error:
        traceback.print_exc()
        outcome, detail = "FAILS", repr(error)
    print(f"| {name} | {MODELS[name].library} | {MODELS[name].task} | {outcome} | {detail} |")
    sys.exit(outcome != "works")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="by default, every model")
    names = parser.parse_args().names or list(MODELS)
    if unknown := [name for name in names if name not in MODELS]:
        parser.error(f"no model {unknown[0]!r}; there are {', '.join(MODELS)}")
    warnings.simplefilter("ignore")
    print("| Model | Library | Task | Outcome | Detail |\n|---|---|---|---|---|", flush=True)
    working = 0
    for name in names:  # a process each, so that no model's memory or crash reaches the next
        process = multiprocessing.get_context("fork").Process(target=report, args=(name,))
        process.start()
        process.join()
        working += process.exitcode == 0
    print(f"\n{working} of {len(names)} work ({working / len(names):.1%}).")


if __name__ == "__main__":
    main()
