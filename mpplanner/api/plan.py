"""The result of a search."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar

from mpplanner._util.files import StrPath
from mpplanner.hardware.choices import Choice, Widths, computed_bits
from mpplanner.planning import verdicts
from mpplanner.planning.fidelity.result import Fidelity
from mpplanner.planning.prepared import PreparedGraph
from mpplanner.planning.sizing import Sizing
from mpplanner.report.mending import worst_output
from mpplanner.report.report_input import ReportInput
from mpplanner.resources.storage import Deployed
from mpplanner.resources.utilization import ResourceUtilization

if TYPE_CHECKING:
    import torch

    from mpplanner.export.formats import ExportResult
    from mpplanner.planning.outcome import Evaluate


B = TypeVar("B", bound=float)


class BitsByName(dict[str, B]):
    """Lists each quantized tensor once, and also answers to names folded into it or tied to it."""

    def __init__(self, bits: Mapping[str, B], aliases: Mapping[str, str]) -> None:
        super().__init__(bits)
        self._aliases = {alias: name for alias, name in aliases.items() if name in bits}

    def __missing__(self, name: str) -> B:
        return self[self._aliases[name]]

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or name in self._aliases

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401


@dataclass(frozen=True, eq=False, repr=False)
class Plan(Sizing, ABC):
    """A width for every quantized tensor, with the values and scales that go with it.

    status: "optimal" if the solver proved the widths best for their scores, and "feasible" if they
        only keep the budget, as when time ran out.
    verdict: "fits" if it will load and run within its limits, and "damaged" if an output is too
        far from float to be used. `reason` says why.
    """

    _prepared: PreparedGraph
    # If it is from a sweep:
    _frontier: tuple[tuple[ResourceUtilization, Fidelity], ...] = field(default=(), kw_only=True)

    @property
    @abstractmethod
    def status(self) -> Literal["optimal", "feasible"]: ...

    @property
    def verdict(self) -> Literal["fits", "damaged", "unknown"]:
        verdict = self._judgement[0]
        return "fits" if verdict == "fits" else "damaged" if verdict == "damaged" else "unknown"

    @property
    def reason(self) -> str:
        return self._judgement[1]

    @property
    @abstractmethod
    def fidelity(self) -> Fidelity: ...

    @property
    def weight_bits(self) -> dict[str, int]:
        """Widths by name. A tensor that stays in float is not listed."""
        return self._bits(self._prepared.candidates.weights)

    @property
    def stored_bits(self) -> dict[str, float]:
        """The bits that each element of a weight takes on the device. Coded ones are fractional."""
        storage, names = Deployed(self._prepared.candidates), self.weight_bits
        return BitsByName({x: storage.bits_each(x, self._widths) for x in names}, self._aliases)

    @property
    def activation_bits(self) -> dict[str, int]:
        """Widths by name. A name inside a fused op gives the width of that op's output."""
        return self._bits(self._prepared.candidates.activations)

    @abstractmethod
    def apply(self, *, trainable: bool = False) -> torch.nn.Module:
        """A new module that computes the quantized model in float, called like the original.

        If `trainable`, its quantized weights and its biases take gradients: see `tuned`.
        """

    @abstractmethod
    def tuned(
        self, module: torch.nn.Module, data_gen: Any = None, *, evaluate: Evaluate | None = None
    ) -> Plan:
        """This plan with the weights and biases of `module`, its `apply(trainable=True)`.

        Fidelity is measured again, on a quarter of `data_gen` or else on the held-out samples.
        A floor holds for the tuned plan too. If `evaluate` set it, a loaded plan needs that again.
        """

    @abstractmethod
    def export(self, path: StrPath, format: str | None = None) -> ExportResult:
        """Write the quantized model in a format that is by default taken from the suffix.

        The formats are "onnx", "tflite", "c", "imx500", "qonnx" and "encodings". The file is first
        run against `apply()`. If they differ, ExportError is raised and nothing is written.
        """

    @abstractmethod
    def save(self, path: StrPath) -> Path:
        """Write the plan, for `load_plan`. The file holds no code and no float weights."""

    def report(self, path: StrPath) -> Path:
        """Write the report, with advice, as .html, .md, .json or .csv."""
        from mpplanner.api.reporting import write_report

        return write_report(self._report_input, path)

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {
            "verdict": self.verdict,
            "reason": self.reason,
            "status": self.status,
            "fidelity": asdict(self.fidelity),
            "worst_output": worst_output(self._report_input),
            "weight_bits": dict(self.weight_bits),
            "stored_bits": dict(self.stored_bits),
            "activation_bits": dict(self.activation_bits),
        }

    def __repr__(self) -> str:
        return (
            f"<Plan for {self.model} on {self.target}: {self.verdict}, {self.status}, "
            f"{self.resource_utilization}, {self.fidelity}>"
        )

    @property
    @abstractmethod
    def _widths(self) -> Widths: ...

    def _warned(self, texts: Iterable[str]) -> Self:
        """This plan with further warnings."""
        return replace(self, warnings=tuple(dict.fromkeys((*self.warnings, *texts))))

    @cached_property
    def _judgement(self) -> tuple[str, str]:
        return self._fit()

    def _fit(self) -> tuple[str, str]:
        """A plan may have been searched without the device's limits, or tuned since."""
        prepared, widths = self._prepared, self._widths
        limits = prepared.limits(self.budget)
        if any(limit.bounds(widths)[0] > limit.amount for limit in limits):
            return "does_not_fit", f"It does not fit: {verdicts.overruns(limits, widths)}."
        if reason := verdicts.doubt(prepared, limits, widths):
            return "unknown", reason
        return "fits", verdicts.coverage(prepared, limits)

    @property
    def _report_input(self) -> ReportInput:
        return ReportInput(
            self,
            self._prepared,
            self._widths,
            verdict=self._judgement,
            status=self.status,
            fidelity=self.fidelity,
            frontier=self._frontier,
        )

    def _bits(self, choices: Iterable[Choice]) -> dict[str, int]:
        bits = {name: computed_bits(self._widths[c.name]) for c in choices for name in c.tensors}
        return BitsByName(bits, self._aliases)

    @property
    def _aliases(self) -> dict[str, str]:
        candidates = self._prepared.candidates
        names = candidates.graph.canonical_names.items()
        return {alias: candidates.fusion_outputs.get(name, name) for alias, name in names}
