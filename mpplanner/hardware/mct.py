"""Reading the JSON that Sony's Model Compression Toolkit (MCT) exports for a target.

Such a file states quantization rules only, so storage keeps its defaults and there is no memory
limit. Extend the file to add them.
"""

from __future__ import annotations

import itertools
from typing import Any

from mpplanner.errors import TargetError

Data = dict[str, Any]

# MCT's operator names and the ops that they cover here. The others have no tensor of their own in
# our graphs (Dropout, Size, FakeQuant) or no counterpart (SSDPostProcess).
_OPS = {
    "Conv": "conv",
    "DepthwiseConv2D": "conv",
    "ConvTranspose": "conv_transpose",
    "FullyConnected": "linear",
    "ReLU": "relu",
    "ReLU6": "relu6",
    "HardTanh": "clip",
    "LeakyReLU": "leaky_relu",
    "PReLU": "prelu",
    "Elu": "elu",
    "Swish": "silu",
    "HardSwish": "hardswish",
    "HardSigmoid": "hardsigmoid",
    "Sigmoid": "sigmoid",
    "Tanh": "tanh",
    "Gelu": "gelu",
    "Softmax": "softmax",
    "LogSoftmax": "log_softmax",
    "Add": "add",
    "AddBias": "add",
    "Sub": "sub",
    "Mul": "mul",
    "Div": "div",
    "Min": "minimum",
    "Max": "maximum",
    "Exp": "exp",
    "Sin": "sin",
    "Cos": "cos",
    "BatchNorm": "batch_norm",
    "L2Norm": "norm",
    "MaxPool": "max_pool",
    "AvgPool": "avg_pool",
    "Mean": "mean",
    "Resize": "resize",
    "Cast": "cast",
    "Equal": "compare",
    "ArgMax": "argmax",
    "TopK": "topk",
    "Expend": "expand",
    "CombinedNonMaxSuppression": "nms",
    **dict.fromkeys(("Reshape", "Flatten", "Squeeze", "Unsqueeze"), "reshape"),
    **dict.fromkeys(("Permute", "Transpose"), "transpose"),
    **dict.fromkeys(("GetItem", "StridedSlice", "Cropping2D"), "slice"),
    **dict.fromkeys(("SplitChunk", "Unstack"), "split"),
    **dict.fromkeys(("Concatenate", "Stack"), "concat"),
    **dict.fromkeys(("Pad", "ZeroPadding2D"), "pad"),
    **dict.fromkeys(("Gather", "Take", "IndexSelect"), "gather"),
}
_METHODS = {
    0: {"symmetric": True, "power_of_two": True},
    2: {"symmetric": True, "power_of_two": False},
    3: {"symmetric": False, "power_of_two": False},
}
_SIGNEDNESS = {0: "auto", 1: "signed", 2: "unsigned"}


def is_export(data: Data) -> bool:
    return "default_qco" in data or "operator_set" in data


def convert(data: Data, origin: str) -> Data:
    """The same target in our schema, not yet validated."""
    field = "default_qco"
    try:
        default = data["default_qco"]
        minor, patch = data.get("tpc_minor_version"), data.get("tpc_patch_version")
        target = {
            "name": data.get("tpc_platform_type") or data.get("name") or "mct",
            "revision": f"{minor or 1}.{patch or 0}",
            "description": "Imported from the Model Compression Toolkit.",
            "activations": _activations(default),
            "input_bits": _input_bits(default),
            "storage": {"integer_bias": False},
        }
        sets = []
        for index, entry in enumerate(data.get("operator_set") or ()):
            field = f"operator_set.{index}"
            if entry["name"] in _OPS:
                options = entry["qc_options"] or default
                sets.append(_operator_set(entry["name"], options, data.get("is_simd_padding")))
        field = "fusing_patterns"
        chains = [
            [_group_ops(group) for group in pattern["operator_groups"]]
            for pattern in data.get("fusing_patterns") or ()
        ]
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        fault = f"the key {error} is missing" if isinstance(error, KeyError) else str(error)
        raise TargetError(f"Target {origin} is not a valid MCT export. {field}: {fault}") from None
    sets.sort(key=lambda entry: (not entry["depthwise"], entry["name"] != "Concatenate"))
    return target | {"operator_sets": sets, "fusing": [chain for chain in chains if all(chain)]}


def _group_ops(group: Data) -> list[str]:
    names = [member["name"] for member in group.get("operators_set") or [group]]
    return list(dict.fromkeys(_OPS[name] for name in names if name in _OPS))


def _operator_set(name: str, options: Data, padded: bool | None) -> Data:
    base = options["base_config"]
    quantized = base["enable_activation_quantization"]
    weights = _weights(options, "kernel_attr", bool(padded))
    output = "preserve" if base["quantization_preserving"] else "default" if quantized else "float"
    return {
        "name": name,
        "ops": [_OPS[name]],
        "depthwise": True if name == "DepthwiseConv2D" else None,
        "weights": weights,
        "constants": None if weights else _weights(options, "pos_attr", False),
        "input_bits": _input_bits(options),
        "output": output,
        "activations": _activations(options) if quantized else None,
        "forbidden": _missing_pairs(options) if weights and quantized else [],
    }


def _input_bits(options: Data) -> list[int]:
    """MCT caps a producer at the widest supported input, and takes anything narrower."""
    listed = [
        c["supported_input_activation_n_bits"] for c in options["quantization_configurations"]
    ]
    widest = max(bits if isinstance(bits, int) else max(bits) for bits in listed)
    return list(range(2, min(widest, 16) + 1))


def _scale_rules(method: int) -> Data:
    if method not in _METHODS:
        raise ValueError(f"quantization method {method!r} is not one of 0, 2 and 3 (no tables)")
    return _METHODS[method]


def _activations(options: Data) -> Data:
    base, configs = options["base_config"], options["quantization_configurations"]
    spec = {
        "bits": sorted({config["activation_n_bits"] for config in configs}, reverse=True),
        "base": base["activation_n_bits"],
        "signedness": _SIGNEDNESS.get(base["signedness"], base["signedness"]),
        **_scale_rules(base["activation_quantization_method"]),
    }
    if base.get("fixed_scale"):
        half, zero = 2 ** (base["activation_n_bits"] - 1), base.get("fixed_zero_point") or 0
        spec["fixed_range"] = [(end - zero) * base["fixed_scale"] for end in (-half, half)]
    return spec


def _attribute(config: Data, key: str) -> Data | None:
    fallback = config["default_weight_attr_config"] if key == "pos_attr" else None
    found = config["attr_weights_configs_mapping"].get(key, fallback)
    return found if found and found["enable_weights_quantization"] else None


def _weights(options: Data, key: str, padded: bool) -> Data | None:
    base = _attribute(options["base_config"], key)
    if base is None:
        return None
    rules = ("weights_quantization_method", "weights_per_channel_threshold")
    simd_by_bits = {
        attribute["weights_n_bits"]: config.get("simd_size") or 1
        for config in options["quantization_configurations"]
        if (attribute := _attribute(config, key)) and all(attribute[k] == base[k] for k in rules)
    }
    return {
        "bits": sorted(simd_by_bits, reverse=True),
        "base": base["weights_n_bits"],
        "granularity": "channel" if base["weights_per_channel_threshold"] else "tensor",
        "channel_multiple": simd_by_bits if padded else {},
        **_scale_rules(base["weights_quantization_method"]),
    }


def _missing_pairs(options: Data) -> list[Data]:
    """MCT lists the legal (weight, output) pairs; we list widths, and the pairs that are not."""
    legal = {
        (kernel["weights_n_bits"], config["activation_n_bits"])
        for config in options["quantization_configurations"]
        if (kernel := _attribute(config, "kernel_attr"))
    }
    every = itertools.product({pair[0] for pair in legal}, {pair[1] for pair in legal})
    return [{"weight": w, "output": a} for w, a in sorted(every) if (w, a) not in legal]
