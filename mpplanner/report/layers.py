"""The document's layers, the modules that hold them, and the hotspots among them."""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import accumulate

from mpplanner.device.candidates import find_candidates
from mpplanner.graph import ops
from mpplanner.graph.model import Parameter
from mpplanner.hardware.choices import CODED_BITS, Choice, is_coded
from mpplanner.hardware.fusing import Fusion
from mpplanner.planning.sizing import LayerRow
from mpplanner.report.report_input import Record, ReportInput
from mpplanner.resources.storage import Nominal
from mpplanner.resources.utilization import RUTarget

_SHARES = {"weight_share": "weight_bytes", "mac_share": "macs", "bop_share": "bops"}
_SUMMED = (
    *("parameters", "trainable", "frozen", "traffic_fused", "traffic_unfused"),
    *_SHARES.values(),
    *_SHARES,
)
_HOTSPOTS = 5


def describe_layers(sized: ReportInput) -> tuple[list[Record], list[Record]]:
    """The layers in the model's order, and each module that groups some of them."""
    fusions = sized.usage.model.candidates.fusions
    describer = _Describer(sized)
    layers = [describer.layer(*pair) for pair in zip(sized.sizing.layers, fusions, strict=True)]
    for share, key in _SHARES.items():
        total = sum(layer[key] for layer in layers)
        for layer in layers:
            layer[share] = layer[key] / total if total else 0.0
    return layers, _group(layers, [_ancestry(fusion.nodes[0].module) for fusion in fusions])


def find_hotspots(layers: Sequence[Record]) -> Record:
    """The names of the layers that take most of each resource, largest first."""
    is_timed = any(layer["latency"] for layer in layers)
    keys = ("weight_bytes", "cut_bytes", "latency" if is_timed else "macs")
    hotspots = {}
    for key in keys:
        ranked = sorted(layers, key=lambda layer: -(layer[key] or 0))[:_HOTSPOTS]
        hotspots[key] = [layer["name"] for layer in ranked if layer[key]]
    return hotspots


class _Describer:
    def __init__(self, sized: ReportInput) -> None:
        self.sized, self.candidates = sized, sized.usage.model.candidates
        self.graph = self.candidates.graph
        self.stored = sized.usage.parts(RUTarget.WEIGHTS)
        self.steps = {step.name for step in sized.usage.model.layers}
        self.unclaimed: dict[str | None, list[Parameter]] = defaultdict(list)
        for parameter in self.graph.parameters:
            self.unclaimed[self.graph.canonical_names.get(parameter.name)].append(parameter)
        self.sensitivities = self._relative_scores(self.candidates.weights)
        self.sensitivities |= self._relative_scores(self.candidates.activations)

    def layer(self, row: LayerRow, fusion: Fusion) -> Record:
        declared = [p for name in fusion.inputs for p in self.unclaimed.pop(name, ())]
        fused = self._traffic(fusion) if fusion.name in self.steps else 0
        weight = row.weights[0] if row.weights else None
        return vars(row) | {
            "module": None,
            "trainable": sum(p.elements for p in declared if p.trainable),
            "frozen": sum(p.elements for p in declared if not p.trainable),
            "traffic_fused": fused,
            "traffic_unfused": fused + 2 * sum(map(self._bytes, fusion.interior)),
            "weight_reason": weight and self._reason(weight),
            "activation_reason": self._reason(row.output),
            "weight_sensitivity": weight and self._sensitivity(weight),
            "activation_sensitivity": self._sensitivity(row.output),
        }

    def _bytes(self, name: str) -> int:
        return Nominal(self.candidates).activation(name, self.sized.widths)

    def _traffic(self, fusion: Fusion) -> int:
        """Each operand is read once and each result written once; a table, only where looked up."""
        tensors, traffic = self.graph.tensors, sum(map(self._bytes, fusion.outputs))
        for name in fusion.inputs:
            size = self.stored.get(name) if self.graph.is_constant(name) else None
            size = size or self._bytes(name)
            first = fusion.nodes[0]
            is_table = name == first.input(1 if ops.weights(self.graph, first) else 0)
            if first.op in ops.LOOKUPS and is_table:
                size *= min(1, tensors[first.outputs[0]].elements / max(1, tensors[name].elements))
            traffic += math.ceil(size)
        return traffic

    def _reason(self, tensor: str) -> str:
        choice = self.candidates.choice_of.get(tensor)
        if choice is None:
            return "rule" if tensor in self._quantized_without_rules else "target"
        if choice.name in self.sized.scores:
            return f"solver, within {choice.reason}" if choice.ruled else "solver"
        return "base" if len(choice.bits) > 1 and not choice.ruled else choice.reason

    @cached_property
    def _quantized_without_rules(self) -> Mapping[str, Choice]:
        prepared = self.sized.prepared
        return find_candidates(prepared.graph, prepared.tpc).choice_of if prepared.rules else {}

    def _sensitivity(self, tensor: str) -> float | None:
        choice = self.candidates.choice_of.get(tensor)
        return self.sensitivities.get(choice.name) if choice else None

    def _relative_scores(self, choices: Sequence[Choice]) -> dict[str, float]:
        """Each score at its narrowest width, over the highest such score. Each coded layer is
        scored only near its own width, so where there are any, all are compared at 8 bits."""
        scores = {x.name: self.sized.scores[x.name] for x in choices if x.name in self.sized.scores}
        if any(is_coded(width) for own in scores.values() for width in own):
            scores = {
                x: {CODED_BITS: own[CODED_BITS]} for x, own in scores.items() if CODED_BITS in own
            }
        worst = {
            name: max(filter(math.isfinite, own.values()), default=0)
            for name, own in scores.items()
        }
        highest = max(worst.values(), default=0) or 1
        return {name: score / highest for name, score in worst.items()}


def _ancestry(module: str) -> list[str]:
    """A module and those around it, outermost first. Converters join merged names with `;`."""
    path = module.partition(";")[0]
    parts = re.split("(?=/)" if "/" in path else r"(?=\.)", path)
    return list(accumulate(filter(None, parts)))


def _group(layers: Sequence[Record], ancestries: Sequence[list[str]]) -> list[Record]:
    """Sets each layer's module. One with a single layer, or with all of its parent's, is noise."""
    counts = Counter(name for ancestry in ancestries for name in ancestry)
    modules: dict[str, Record] = {}
    for layer, ancestry in zip(layers, ancestries, strict=True):
        parent = None
        for name in ancestry:
            if 1 < counts[name] < (counts[parent] if parent else len(layers)):
                empty = {"name": name, "module": parent, "layers": counts[name]}
                module = modules.setdefault(name, empty | dict.fromkeys(_SUMMED, 0))
                for key in _SUMMED:
                    module[key] += layer[key]
                parent = name
        layer["module"] = parent
    return list(modules.values())
