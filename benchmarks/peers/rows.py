"""What is compared. Accounting is nominal and device limits are off, unless a row says not."""

from dataclasses import dataclass, field

# These sizes are out of NNCF's reach unless the embedding, too, may take 4 bits.
_DATA_AWARE = {"all_layers": True, "awq": True, "scale_estimation": True}
_PARAMETERS = {"DistilGPT2": 81_912_576, "SmolLM2": 134_515_008}


@dataclass(frozen=True)
class Row:
    task: str
    target: str
    budget: dict
    peer: str | None = None
    peer_settings: dict = field(default_factory=lambda: {"": {}})  # by title
    effort: str = "default"
    accounting: str = "nominal"
    rule: dict = field(default_factory=dict)


def _beside_mct(task, weights, effort="default"):
    return Row(task, "imx500@1.0", {"weights_memory": weights}, "mct", effort=effort)


def _language(bits, *nncf, task="DistilGPT2", group_size=128):
    """Deployed accounting, so that the scales are paid for. Activations stay float."""
    budget = {"weights_memory": int(_PARAMETERS[task] * bits / 8)}
    rule = {"activation_bits": "float", "group_size": group_size}
    settings = {
        f" {mode}, groups of {size}, ratio {ratio}": _DATA_AWARE
        | {"mode": mode, "group_size": size, "ratio": ratio}
        for mode, size, ratio in nncf
    }
    return Row(task, "generic", budget, "nncf", settings, "default", "deployed", rule)


ROWS = {
    "resnet8-50": _beside_mct("ResNet-8", "50%"),
    "resnet8-40": _beside_mct("ResNet-8", "40%"),
    "resnet18-65": _beside_mct("ResNet-18", "65%"),
    "resnet18-50": _beside_mct("ResNet-18", "50%"),
    "resnet18-40": _beside_mct("ResNet-18", "40%"),
    "resnet18-50-fast": _beside_mct("ResNet-18", "50%", "fast"),
    "resnet18-50-thorough": _beside_mct("ResNet-18", "50%", "thorough"),
    "resnet18-30-thorough": Row(
        "ResNet-18", "imx500@1.0", {"weights_memory": "30%"}, effort="thorough"
    ),
    "resnet18-three-budgets": Row(
        "ResNet-18", "generic", {"weights_memory": "60%", "activation_memory": "75%", "bops": "60%"}
    ),
    "resnet50-50": _beside_mct("ResNet-50", "50%"),
    "vit-50": Row("ViT-B/16", "generic", {"weights_memory": "50%"}),
    "distilbert-50": Row("DistilBERT", "generic", {"weights_memory": "50%"}),
    "distilgpt2-4.5": _language(4.5, ("int4_asym", 64, 0.95), ("int4_sym", 32, 1.0)),
    "distilgpt2-5.5": _language(5.5, ("int4_asym", 64, 0.7), ("int4_asym", 16, 0.91)),
    "smollm2-4.7": _language(4.7, ("int4_asym", 64, 0.91), task="SmolLM2", group_size=64),
}
