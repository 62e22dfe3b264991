"""One contender in a process of its own: `python -m peers.contenders JOB RESULT`.

It is timed from the float model to the quantized one. Imports and scoring are not timed.
"""

import importlib
import json
import os
import re
import sys
import time
from pathlib import Path

import torch
from peers import tasks
from torch import nn

import mpplanner as mp
from mpplanner.simulation.fast_products import onednn_products


def run_mpplanner(model, batches, target, budget, accounting, rule, effort):
    plan = mp.search(
        model,
        batches,
        target,
        mp.ResourceUtilization(**budget),
        config=mp.SearchConfig(device_limits=False, effort=effort, cache=False),
        accounting=accounting,
        rules=[mp.Rule("*", **rule)] if rule else [],
    )
    assert plan.budget.is_satisfied_by(plan.resource_utilization)
    return plan.apply(), plan.resource_utilization.weights_memory


def run_mct(model, batches, weights_memory, tuning_epochs=0):
    import model_compression_toolkit as mct

    mixed = mct.core.MixedPrecisionQuantizationConfig()
    settings = {
        "target_resource_utilization": mct.core.ResourceUtilization(weights_memory=weights_memory),
        "core_config": mct.core.CoreConfig(mixed_precision_config=mixed),
        "target_platform_capabilities": mct.get_target_platform_capabilities("1.0", "imx500"),
    }
    quantize = mct.ptq.pytorch_post_training_quantization
    if tuning_epochs:
        quantize = mct.gptq.pytorch_gradient_post_training_quantization
        settings["gptq_config"] = mct.gptq.get_pytorch_gptq_config(
            tuning_epochs, use_hessian_based_weights=False, use_hessian_sample_attention=False
        )
    quantized, info = quantize(model, lambda: ([batch] for batch in batches), **settings)
    return quantized, int(info.final_resource_utilization.weights_memory)


def run_nncf(model, batches, mode, **settings):
    import nncf
    import openvino

    def constant_bytes(graph):
        constants = (op for op in graph.get_ops() if op.get_type_name() == "Constant")
        return sum(op.get_byte_size() for op in constants)

    example = batches[0]
    graph = openvino.convert_model(_Logits(model), example_input=example, input=example.shape)
    not_weights = constant_bytes(graph) - sum(x.nbytes for x in model.parameters())
    graph = nncf.compress_weights(
        graph,
        mode=nncf.CompressWeightsMode(mode),
        dataset=nncf.Dataset([batch.numpy() for batch in batches]),
        subset_size=len(batches),
        **settings,
    )
    exactly = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0"}
    compiled = openvino.compile_model(graph, "CPU", exactly)
    return lambda x: torch.tensor(compiled(x.numpy())[0]), constant_bytes(graph) - not_weights


class _Logits(nn.Module):
    """GPT-2 stores its kernels transposed, which NNCF's data-aware methods do not all take."""

    def __init__(self, model):
        super().__init__()
        self.model = model
        for owner in list(model.modules()):
            for key, layer in owner.named_children():
                if type(layer).__name__ == "Conv1D":
                    linear = nn.Linear(*layer.weight.shape)
                    linear.load_state_dict({"weight": layer.weight.T, "bias": layer.bias})
                    setattr(owner, key, linear)

    def forward(self, tokens):
        return self.model(tokens).logits


# Each contender's function, and what it would import once the clock runs.
CONTENDERS = {
    "float": (lambda model, batches: (model, None), []),
    "mpplanner": (
        run_mpplanner,
        ["mpplanner.api.calls", "mpplanner.api.searched_plan", "torch._dynamo"],
    ),
    "mct": (run_mct, ["model_compression_toolkit"]),
    "nncf": (run_nncf, ["nncf", "openvino"]),
}


def _peak_bytes():
    """Not `ru_maxrss`, which starts at the peak of the process that started this one."""
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def main(job, result):
    os.environ["CI"] = os.environ["NNCF_CI"] = "true"  # no telemetry from the peers
    title, data, name, settings = json.loads(job)
    task, (run, imports) = tasks.load(title, data), CONTENDERS[name]
    model = task.planned() if name == "mpplanner" else task.module()
    batches = [batch for batch, _ in task.batches("calibration")]
    for module in imports:
        importlib.import_module(module)
    start = time.perf_counter()
    quantized, size = run(model, batches, **settings)
    seconds = time.perf_counter() - start
    peak = _peak_bytes()
    with onednn_products():
        logits, metric = task.score(quantized)
    found = {"logits": logits, "metric": metric, "seconds": seconds, "peak": peak, "bytes": size}
    torch.save(found, f"{result}.part")
    os.replace(f"{result}.part", result)


if __name__ == "__main__":
    main(*sys.argv[1:])
