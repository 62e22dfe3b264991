"""A model that has been read and matched to a target."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from mpplanner._util import cautions
from mpplanner.device import deployment
from mpplanner.device.candidates import find_candidates
from mpplanner.errors import TargetError, first_few
from mpplanner.graph.model import Graph
from mpplanner.graph.packaged import PackagedGraph
from mpplanner.hardware.choices import Candidates, Widths
from mpplanner.hardware.rules import Rule
from mpplanner.hardware.schema import TargetPlatformCapabilities, with_streamed_input
from mpplanner.planning.exact.model import ExactModel, NotKeptError, exact_model, is_quantized
from mpplanner.planning.exact.storing import flash_excess
from mpplanner.readers import recurrence
from mpplanner.readers.adapting import adapted
from mpplanner.readers.cutting import refused_nodes, unwritable, where_to_cut
from mpplanner.readers.source import UNPLANNED, Source
from mpplanner.readers.tflite.reader import TFLiteSource
from mpplanner.resources.compiling import compiler_for
from mpplanner.resources.costs import Accounting, CostModel
from mpplanner.resources.limits import Limit, budget_limits, ceilings, device_limits, file_ceilings
from mpplanner.resources.meter import Meter, check_streaming
from mpplanner.resources.modes import file_widths, single_precision
from mpplanner.resources.pruning import Programs, pruner_for
from mpplanner.resources.reserves import runtime_reserves
from mpplanner.resources.striping import beside_stripes, takes_stripes
from mpplanner.resources.unsupported_ops import UnsupportedOp, find_unsupported
from mpplanner.resources.usage import Ceilings
from mpplanner.resources.utilization import ResourceUtilization


@dataclass(frozen=True, eq=False, repr=False)
class PreparedGraph:
    """The result of `prepare`: pass it in place of the model to any other call.

    `tpc`, `rules`, `accounting`, `batch_size` and `states` are public; the rest is internal.
    """

    source: Source
    tpc: TargetPlatformCapabilities
    rules: tuple[Rule, ...]
    accounting: Accounting
    batch_size: int
    gated: frozenset[str] = frozenset()  # the nodes that carry a plan's gains
    keeps_codes: bool = False  # exact mode was asked for
    # What `within` found that an exact plan's file must keep.
    exact_ceilings: Ceilings = field(default_factory=dict)
    states: Mapping[str, str] = field(default_factory=dict)  # as the user named them
    is_saved: bool = False  # `source` is in the form that a saved plan states, and stays so
    # Set by `within`. It is no argument, so `replace`, which makes another model, drops it.
    _bounded: Meter | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        if not self.is_saved:
            object.__setattr__(self, "source", self._adapted(self.source))
        _ = self.candidates  # a wrong rule fails now, not at first use
        if self.tpc.runtime.stream_input and not self.obstacle:
            check_streaming(self.deployed.base)

    def _adapted(self, source: Source) -> Source:
        return adapted(source, self.states, self.tpc.runtime.export in deployment.BACKENDS)

    @property
    def exact(self) -> ExactModel | None:
        """What a quantized model becomes in exact mode. For our C, it is sized that way too."""
        return self._exact if isinstance(self._exact, ExactModel) else None

    @cached_property
    def _exact(self) -> ExactModel | NotKeptError | None:
        is_wanted = self.keeps_codes or self.tpc.runtime.export == "c"
        if not is_wanted or not is_quantized(self.source.graph):
            return None
        try:
            return exact_model(
                self.source, self.tpc, self.rules, self.batch_size, self.exact_ceilings, self.states
            )
        except NotKeptError as error:
            if self.keeps_codes:
                raise
            return error

    @cached_property
    def candidates(self) -> Candidates:
        if self.exact:
            return self.exact.candidates
        source = self.source
        if self.tpc.runtime.export == "c" and not is_quantized(source.graph):
            plain = source.in_float()  # what a search starts from, and so what has a program
            source = source if plain is source else self._adapted(plain)
        graph = source.graph
        graph = graph if self.batch_size == 1 else graph.batched(self.batch_size)
        found = find_candidates(graph, self.tpc, self.rules, source.values)
        return replace(found, gated=self.gated)

    @property
    def graph(self) -> Graph:
        return self.candidates.graph

    @property
    def meter(self) -> Meter:
        return self.deployed if self.accounting == "deployed" else self._nominal

    @property
    def deployed(self) -> Meter:
        return self._bounded or self._unbounded

    @cached_property
    def _nominal(self) -> Meter:
        return Meter(CostModel.public(self.candidates, "nominal"))

    @cached_property
    def _unbounded(self) -> Meter:
        file = self.source.file.data if isinstance(self.source, TFLiteSource) else None
        pruner = pruner_for(self.candidates)
        compiler = compiler_for(self.candidates, self.exact.file if self.exact else file, pruner)
        return Meter(CostModel.public(self.candidates, "deployed"), compiler, pruner)

    @property
    def is_finished(self) -> bool:
        """Whether the model is a file that the device, or its compiler, takes as it is."""
        taken = (self.tpc.runtime.format, self.tpc.runtime.export)
        is_taken = isinstance(self.graph, PackagedGraph) and self.graph.format in taken
        return is_taken or self.exact is not None

    @property
    def given_widths(self) -> Widths:
        """What is judged without a search: a finished file as it stands, else single precision."""
        return (file_widths if self.is_finished else single_precision)(self.candidates)

    @property
    def reserves(self) -> dict[str, int]:
        return runtime_reserves(self.tpc, self.deployed.operators)

    @cached_property
    def obstacle(self) -> str | None:
        """Why the file that the device takes cannot be written."""
        if isinstance(self._exact, NotKeptError):
            return str(self._exact)
        if self.tpc.runtime.export not in deployment.BACKENDS or (
            self.is_finished and self.batch_size == 1
        ):
            return None
        if not self.is_finished and any(tensor.stored for tensor in self.graph.tensors.values()):
            plain = replace(self, source=self.source.in_float())
            return unwritable(plain.source, plain.candidates)
        found = unwritable(self.source, self.candidates)
        return found and (recurrence.obstacle(self.graph) or found)

    def _where_to_cut(self, gaps: Iterable[UnsupportedOp]) -> str:
        names = {gap.node for gap in gaps}
        lacking = [node for node in self.graph.nodes if node.name in names]
        return where_to_cut(self.source, self.graph, lacking + refused_nodes(self.candidates))

    def streaming(self, is_asked: bool = True) -> PreparedGraph:
        return replace(self, tpc=with_streamed_input(self.tpc)) if is_asked else self

    def with_gates(self, nodes: Iterable[str]) -> PreparedGraph:
        gated = frozenset(nodes)
        return self if gated == self.gated else replace(self, gated=gated)

    def within(
        self, budget: ResourceUtilization, programs: Programs | None = None
    ) -> PreparedGraph:
        """With the deployed count told what room it has, and given a plan's `programs`."""
        if self.keeps_codes and takes_stripes(self.tpc):
            most = file_ceilings(self.limits(budget))
            usage = self.deployed.measure(self.given_widths)
            is_roomy = not self.exact_ceilings and usage.excess(most) <= 0
            most = dict(beside_stripes(most, self.tpc, self.deployed.operators))
            is_same = is_roomy or most == self.exact_ceilings
            return self if is_same else replace(self, exact_ceilings=most)
        if not self.deployed.heeds_ceilings:
            return self
        limits = self.limits(budget)
        bound, most = self._told(ceilings(limits), programs), file_ceilings(limits)
        if not self.exact or self.exact.file or most == self.exact_ceilings:
            return bound
        is_short = flash_excess(bound.deployed.measure(self.given_widths), most) > 0
        if is_short or self.exact_ceilings:
            return replace(self, exact_ceilings=most)._told(ceilings(limits), programs)
        return bound

    def _told(self, most: Ceilings, programs: Programs | None) -> PreparedGraph:
        deployed = self.deployed.within(most)
        deployed = deployed.with_programs(programs) if programs else deployed
        bound = copy.copy(self)  # shares all that has been worked out
        object.__setattr__(bound, "_bounded", deployed)
        return bound

    def limits(self, budget: ResourceUtilization, with_device: bool = True) -> list[Limit]:
        device = device_limits(self.deployed) if with_device else []
        return budget_limits(self.meter, budget) + device

    def unsupported_ops(self, widths: Widths) -> tuple[UnsupportedOp, ...]:
        """What the target cannot run. Its compiler has the last word; our rules say more of why."""
        usage = self.deployed.measure(widths)
        if usage.compiler is None or usage.compilation is None:
            return self._unsupported_by_rules
        found = usage.compiler.unsupported_ops(usage.compilation.output)
        if usage.compiler.finished or not found:
            return found
        return self._unsupported_by_rules or found

    @cached_property
    def _unsupported_by_rules(self) -> tuple[UnsupportedOp, ...]:
        is_checked = self.exact and self.exact.file is None  # each op has its kernel in C
        return () if is_checked else find_unsupported(self.candidates)

    def check_ops(self, with_device: bool = True) -> None:
        """Name what would keep a plan off the device, before any time goes into a search."""
        if gaps := self.unsupported_ops(single_precision(self.candidates)):
            lack = f"Target {self.tpc.label} cannot run {first_few(list(map(str, gaps)))}."
            if self.obstacle and self.obstacle == recurrence.obstacle(self.graph):
                lack += f" {self.obstacle}"
            if with_device:
                remedy = "Change the rules for" if self.rules else "Replace"
                raise TargetError(
                    f"{lack} {remedy} those ops, or plan regardless with device_limits=False "
                    f"(--no-device-limits).{self._where_to_cut(gaps)}"
                )
            cautions.warn(
                f"{lack} The device's limits are off, so the search goes on and can succeed, but "
                "its verdict is 'unknown': the plan will not run there as it is."
            )
        for note in (note for note in self.graph.notes if note.startswith(UNPLANNED)):
            cautions.warn(note)
        if self.obstacle and self.tpc.runtime.export == "c":  # nothing else would run the plan
            raise TargetError(self.obstacle)
        if self.obstacle:
            cautions.warn(f"{self.obstacle} The plan's memory figures are estimates.")

    def __repr__(self) -> str:
        return (
            f"<PreparedGraph of {self.graph.name} for {self.tpc.label}: "
            f"{len(self.candidates.fusions)} fused ops, {self.accounting} accounting>"
        )
