"""How our C stores a quantized model's weights: plain, packed or entropy-coded. No code changes.

They stay as they are while flash lasts. Then the layers that lose the least time give way.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mpplanner.device.c.calls import Call
from mpplanner.device.c.finished import as_finished
from mpplanner.device.c.program_calls import ProgramCalls
from mpplanner.device.program import BoundProgram, Operator
from mpplanner.device.tensors import BoundTensor
from mpplanner.hardware.choices import CODED_BITS
from mpplanner.hardware.schema import TargetPlatformCapabilities
from mpplanner.resources.costs import CostModel
from mpplanner.resources.roofline import time_in_c
from mpplanner.resources.stretching import USUAL_SPEED, stretched
from mpplanner.resources.usage import Ceilings, Usage
from mpplanner.resources.utilization import RUTarget

_WITH_FLASH = (RUTarget.WEIGHTS, RUTarget.TOTAL)


@dataclass(frozen=True, eq=False)
class _Form:
    """One way to store a layer's weights."""

    layer: Operator
    weights: BoundTensor
    kernel: str
    saved: int  # bytes of flash
    scratch: int  # more than plain weights need


def flash_excess(usage: Usage, ceilings: Ceilings) -> float:
    return max((usage.counted(x) - ceilings[x] for x in _WITH_FLASH if x in ceilings), default=0)


def within(
    ceilings: Ceilings, program: BoundProgram, tpc: TargetPlatformCapabilities
) -> tuple[BoundProgram, tuple[str, ...]]:
    """The fastest that is found to keep the ceilings, or else the smallest. And a note on it."""
    chosen = _Chooser(program, tpc, ceilings).best() if ceilings else []
    ways = sorted({"entropy-coded" if form.weights.rate else "packed" for form in chosen})
    layers = "one layer" if len(chosen) == 1 else f"{len(chosen)} layers"
    note = f"To save flash, the weights of {layers} are {' or '.join(ways)}, without loss."
    return _stored(program, chosen), (note,) * bool(chosen)


def _stored(program: BoundProgram, forms: Sequence[_Form]) -> BoundProgram:
    changed = {form.layer.inputs[1]: form.weights for form in forms}
    return replace(program, operands={**program.operands, **changed}) if forms else program


@dataclass(frozen=True, eq=False)
class _Chooser:
    program: BoundProgram
    tpc: TargetPlatformCapabilities
    ceilings: Ceilings

    def best(self) -> list[_Form]:
        """A kernel's code may take more than its layers save, so each is also left out in turn."""
        plain = self._measure([])
        if flash_excess(plain, self.ceilings) <= 0:
            return []
        forms, usage = self._within_ram(plain)
        seconds = {form: self._slowdown(form, usage) for form in forms}
        kernels = dict.fromkeys(form.kernel for form in forms)
        offers = [forms, *([x for x in forms if x.kernel != kernel] for kernel in kernels)]
        if fitting := [found for x in offers if (found := self._enough(x, seconds, plain))]:
            return min(fitting, key=lambda chosen: sum(map(seconds.__getitem__, chosen)))
        smallest = ([], *map(_smallest, offers))
        return min(smallest, key=lambda chosen: flash_excess(self._measure(chosen), self.ceilings))

    def _enough(
        self, forms: Sequence[_Form], seconds: Mapping[_Form, float], plain: Usage
    ) -> list[_Form] | None:
        """Code and stack grow with the choice, so each one is measured, and the next saves more."""
        needed = flash_excess(plain, self.ceilings)
        while needed <= sum(form.saved for form in _smallest(forms)):
            tried = self._measure(chosen := _fastest(forms, seconds, needed))
            if (excess := flash_excess(tried, self.ceilings)) <= 0:
                return chosen if self._keeps_ram(tried, plain) else None
            needed = sum(form.saved for form in chosen) + excess
        return None

    def _within_ram(self, plain: Usage) -> tuple[list[_Form], Usage]:
        """The forms that RAM has room for, and the usage with the smallest of them."""
        layers = ProgramCalls(self.program).codable.values()
        forms = [form for layer in layers for form in self._forms(layer) if form.saved > 0]
        while True:
            usage = self._measure(smallest := _smallest(forms))
            if not forms or self._keeps_ram(usage, plain):
                return forms, usage
            step = next(x for x in usage.model.steps if x.name == usage.largest_cut.node)
            at_peak = [x for x in smallest if any(node.name == x.layer.name for node in step.nodes)]
            forms.remove(max(at_peak or smallest, key=lambda form: form.scratch))

    def _keeps_ram(self, usage: Usage, plain: Usage) -> bool:
        most = self.ceilings.get(ram := RUTarget.ACTIVATION, math.inf)
        return usage.counted(ram) <= max(most, plain.counted(ram))

    def _forms(self, layer: Operator) -> Iterator[_Form]:
        given = self.program.operands[layer.inputs[1]]
        flash, scratch = _sizes(self._calls(layer, given))
        coded = replace(given, bits=CODED_BITS, low_zeros=0, rate=CODED_BITS)
        for weights in (*_packings(given), coded):
            own = _sizes(calls := self._calls(layer, weights))
            yield _Form(layer, weights, calls[0].kernel, flash - own[0], own[1] - scratch)

    def _slowdown(self, form: _Form, usage: Usage) -> float:
        """A layer that runs row by row in `usage` decodes its weights for each row."""
        rows = {y.name: y.rows for x in usage.model.stretches for y in x.layers}
        speed = self.tpc.speed if self.tpc.speed and self.tpc.speed.core else USUAL_SPEED
        before, after = (
            time_in_c(self._calls(form.layer, x, rows.get(form.layer.name, 0)), speed).seconds
            for x in (self.program.operands[form.layer.inputs[1]], form.weights)
        )
        return after - before

    def _calls(self, layer: Operator, weights: BoundTensor, rows: int = 0) -> list[Call]:
        data, _, bias, output = map(
            self.program.operands.__getitem__, (*layer.inputs, layer.output)
        )
        kernel = layer.op.bind(inputs := [data, weights, bias], output)
        by_rows = kernel.by_rows(inputs, output) if rows else None
        return [by_rows.as_call(rows)] if by_rows else kernel.calls(inputs, output)

    def _measure(self, forms: Sequence[_Form]) -> Usage:
        candidates = as_finished(_stored(self.program, forms), self.tpc, "")
        whole = Usage(CostModel.public(candidates, "deployed"), candidates.base_widths)
        return stretched(whole, self.ceilings)


def _smallest(forms: Sequence[_Form]) -> list[_Form]:
    return list({x.layer.name: x for x in sorted(forms, key=lambda x: x.saved)}.values())


def _sizes(calls: Sequence[Call]) -> tuple[int, int]:
    flash = sum(x.field_bytes + sum(array.size for array in x.arrays) for x in calls)
    return flash, max(call.scratch for call in calls)


def _packings(weights: BoundTensor) -> Iterator[BoundTensor]:
    """In the bits that the codes need, if those are fewer than they have."""
    largest = max(int(weights.values.max()), -1 - int(weights.values.min()), 1)
    if (bits := largest.bit_length() + 1) < weights.bits and not weights.low_zeros:
        yield replace(weights, bits=bits)


def _fastest(forms: Sequence[_Form], seconds: Mapping[_Form, float], needed: float) -> list[_Form]:
    """At most one for each layer, which together save so many bytes."""
    from scipy.optimize import Bounds, LinearConstraint, milp  # it loads slowly

    names = np.array([form.layer.name for form in forms])
    constraints = [
        LinearConstraint(np.unique(names)[:, None] == names, ub=1),
        LinearConstraint([[form.saved for form in forms]], lb=needed),
    ]
    costs = 1e6 * np.array([seconds[form] for form in forms])
    taken = milp(costs, constraints=constraints, integrality=1, bounds=Bounds(0, 1)).x
    return [form for form, share in zip(forms, taken, strict=True) if share > 0.5]
