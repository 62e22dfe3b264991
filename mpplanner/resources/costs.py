"""Every cost of a model as a sum of terms, each a function of a few widths.

The calculator evaluates the terms and the search tabulates them, so the two cannot disagree.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Literal

from mpplanner.device.c.program_calls import calls_of
from mpplanner.device.c.rows import Stretch
from mpplanner.device.converted import as_converted
from mpplanner.errors import TargetError
from mpplanner.graph import ops
from mpplanner.graph.model import Kind
from mpplanner.graph.packaged import ConvertedGraph, PackagedGraph
from mpplanner.hardware.choices import Candidates, Widths, operator_set
from mpplanner.hardware.fusing import Fusion
from mpplanner.hardware.schema import has_latency, timed_cores
from mpplanner.resources import dataflow, roofline
from mpplanner.resources.c_costs import COverheads
from mpplanner.resources.dataflow import Dataflow, Task
from mpplanner.resources.op_context import OpContext
from mpplanner.resources.overheads import Overheads, Scratch
from mpplanner.resources.schedule import depth_first
from mpplanner.resources.storage import NOMINAL_FLOAT_BITS, Deployed, Nominal
from mpplanner.resources.terms import Term, fixed
from mpplanner.resources.utilization import RUTarget
from mpplanner.resources.utilization import TargetInclusionCriterion as Criterion

Accounting = Literal["deployed", "nominal"]
_MOST_VARIANTS = 16


@dataclass(frozen=True, eq=False)
class CostModel:
    """One way of counting one graph on one target."""

    candidates: Candidates
    accounting: Accounting
    criterion: Criterion
    unconverted: Candidates | None = None  # if the file's operators depend on the widths
    _variants: dict[frozenset[str], CostModel] = field(default_factory=dict, repr=False)

    @classmethod
    def public(cls, candidates: Candidates, accounting: Accounting) -> CostModel:
        """The count that budgets are held to."""
        everything = accounting == "deployed"
        criterion = Criterion.Any if everything else Criterion.AnyQuantizedNonFused
        return cls.of(candidates, accounting, criterion)

    @classmethod
    def of(cls, candidates: Candidates, accounting: Accounting, criterion: Criterion) -> CostModel:
        """A deployed count of everything is that of the file which export writes."""
        is_whole = accounting == "deployed" and criterion is Criterion.Any
        counted = as_converted(candidates) if is_whole else candidates
        varies = counted is not candidates and candidates.mixes_widths
        return cls(counted, accounting, criterion, candidates if varies else None)

    def at(self, widths: Widths) -> CostModel:
        """The count of the file that is written at these widths."""
        given = self.unconverted
        if given is None or (wide := given.wide_at(widths)) == given.wide_at(given.base_widths):
            return self
        if wide not in self._variants:
            if len(self._variants) >= _MOST_VARIANTS:
                del self._variants[next(iter(self._variants))]
            variant = CostModel(as_converted(given.at(widths)), self.accounting, self.criterion)
            self._variants[wide] = variant
        return self._variants[wide]

    @property
    def metrics(self) -> tuple[RUTarget, ...]:
        """The metrics that can be counted on this target."""
        tpc, is_c = self.candidates.tpc, calls_of(self.candidates) is not None
        has_speed = bool(tpc.speed and tpc.speed.core) if is_c else has_latency(tpc)
        return tuple(metric for metric in RUTarget if has_speed or metric is not RUTarget.LATENCY)

    def check_countable(self, metrics: Iterable[RUTarget]) -> None:
        if not set(metrics) <= set(self.metrics):
            basis = "`core`" if timed_cores(self.candidates.tpc) else "`macs_per_cycle`"
            raise TargetError(
                f"Target {self.candidates.tpc.label} states no throughput, so latency cannot be "
                "estimated on it. Name a board, such as stm32l4r5, or budget BOPS instead. Or add "
                f"`speed` in a file that extends it, with `clock_mhz` and {basis}."
            )

    def terms(self, metric: RUTarget) -> tuple[Term, ...]:
        """The terms that add up to a metric. Activations and the total add the peak to them."""
        self.check_countable([metric])
        if metric is RUTarget.BOPS:
            return self._bops_terms
        if metric is RUTarget.LATENCY:
            return tuple(roofline.term_of(s) for sites in self.timed_sites.values() for s in sites)
        weights = self._weight_terms if metric is not RUTarget.ACTIVATION else ()
        return weights + (self._runtime_terms if metric is not RUTarget.WEIGHTS else ())

    @cached_property
    def steps(self) -> tuple[Fusion, ...]:
        """What is scheduled, one per task: the layers, with those of a stretch as one."""
        calls = calls_of(self.candidates)
        if not calls or not calls.order:
            return self.layers
        steps = {layer.name: layer for layer in self.layers}
        for stretch in calls.stretches:
            nodes = tuple(node for stage in stretch.layers for node in steps.pop(stage.name).nodes)
            steps[stretch.name] = Fusion(nodes)
        return tuple(steps[name] for name in calls.order if name in steps)

    @property
    def stretches(self) -> tuple[Stretch, ...]:
        calls = calls_of(self.candidates)
        return calls.stretches if calls else ()

    @property
    def is_ordered(self) -> bool:
        """Whether the steps must run as they are listed, to share the memory that they do."""
        calls = calls_of(self.candidates)
        return bool(calls and calls.order)

    def buffer_of(self, tensor: str) -> int | None:
        return self._buffer_index.get(self._bases.get(tensor, tensor))

    @cached_property
    def layers(self) -> tuple[Fusion, ...]:
        """The fusions that run. A reshape only renames a buffer."""
        fusions = self.candidates.fusions
        if self.accounting == "deployed" and self.candidates.tpc.runtime.order == "depth_first":
            fusions = _branch_by_branch(fusions, self.candidates.graph.outputs)
        return tuple(f for f in fusions if f.outputs[0] not in self._bases)

    @cached_property
    def buffers(self) -> tuple[Term, ...]:
        """The size of each buffer, named after the tensor that first fills it; then scratch."""
        graph = self.candidates.graph
        written = [name for step in self.steps for name in (*step.outputs, *self._interior(step))]
        inputs = (x for x in graph.inputs if all(x != each.streamed for each in self.stretches))
        names: Iterable[str] = dict.fromkeys(
            (*inputs, *self._planned_states, *self._carried.values(), *written)
        )
        if self.overheads and self.overheads.packaged:
            # The runtime's allocator breaks ties by a tensor's place in the file.
            names = [name for name in graph.tensors if name in names]
        roomless = {*self._carried, *self.unplaced}
        tensors = (
            fixed(name, 0)
            if name in roomless
            else self._tensor_term(name, self._storage.activation)
            for name in names
        )
        return (*tensors, *(block.size for block in self._scratch))

    @cached_property
    def unplaced(self) -> frozenset[str]:
        """The buffers whose place the runtime chooses: state that it keeps apart."""
        apart = (pair for pair in self._carried.items() if pair[1] not in self._planned_states)
        return frozenset(name for pair in apart for name in pair)

    @cached_property
    def overheads(self) -> Overheads | None:
        """What the runtime adds, which only a deployed count of everything includes."""
        if self.accounting == "deployed" and self.criterion is Criterion.Any:
            kind = Overheads if calls_of(self.candidates) is None else COverheads
            return kind(self._deployed, self.steps)
        return None

    @cached_property
    def state_terms(self) -> tuple[Term, ...]:
        """The state and caches that the runtime keeps outside the planned buffers."""
        apart = (name for name in self._states if name not in self._planned_states)
        copies = (
            replace(self._tensor_term(name, self._storage.activation), name=f"{name} (cache)")
            for name in self.candidates.graph.caches
        )
        return (*(self._tensor_term(name, self._storage.activation) for name in apart), *copies)

    @cached_property
    def timed_sites(self) -> Mapping[str, list[OpContext]]:
        """By layer, what latency is summed over. Traffic is always in deployed bytes."""
        return {step.name: roofline.sites_of(self._deployed, step) for step in self.layers}

    def dataflow(self, widths: Widths) -> Dataflow:
        sizes = tuple(int(term.cost(widths)) for term in self.buffers)
        tasks = tuple(
            replace(task, overwrites=self._equal_widths(task, widths)) if task.overwrites else task
            for task in self._shape.tasks
        )
        tasks = tuple(
            replace(task, overlap=self._overlap(at, widths)) if task.overlap else task
            for at, task in enumerate(tasks)
        )
        tasks = tuple(
            replace(task, parts=self._parts(at, widths)) if task.parts else task
            for at, task in enumerate(tasks)
        )
        return replace(self._shape, sizes=sizes, tasks=tasks)

    def cut_terms(self, order: Sequence[int]) -> list[tuple[Term, ...]]:
        """For each step of a schedule, the terms that add up to its cut at any widths.

        A stretch has one such row for each layer that may set the size of its scratch.
        """
        apart = replace(
            self._shape, tasks=tuple(Task(t.reads, t.writes) for t in self._shape.tasks)
        )
        cuts = dataflow.cuts(apart, order)
        rows: list[tuple[Term, ...]] = []
        for index, cut, later in zip(order, cuts, [*cuts[1:], ()], strict=False):
            task = self._shape.tasks[index]
            terms = {buffer: self.buffers[buffer] for buffer in cut}
            dying = tuple(b for b in task.overwrites if b not in later and b not in apart.kept)
            if dying:
                terms[task.writes[0]] = self._unless_in_place(replace(task, overwrites=dying))
            if task.overlap:
                del terms[task.overlap[0]]
                terms[task.writes[0]] = self._overlapping(index, task.overlap[0])
            for part, _ in task.parts:
                del terms[part]
            each = (term.largest_of or (term,) for term in terms.values())
            rows += itertools.product(*each)
        return rows or [self.buffers]

    def includes(self, name: str) -> bool:
        """Whether the criterion counts a tensor."""
        if self.criterion is Criterion.Any:
            return True
        inside = name in self.candidates.fusion_outputs
        deciding = self.candidates.deciding(name)
        if not deciding or self.criterion is Criterion.AnyQuantized:
            return bool(deciding)
        configurable = len(self.candidates.choices[deciding[0]].bits) > 1
        unwanted = Criterion.QNonConfigurable if configurable else Criterion.QConfigurable
        return not inside and self.criterion is not unwanted

    @cached_property
    def _deployed(self) -> Deployed:
        return Deployed(self.candidates)

    @cached_property
    def _storage(self) -> Nominal | Deployed:
        return self._deployed if self.accounting == "deployed" else Nominal(self.candidates)

    @property
    def _copies_views(self) -> bool:
        return self.accounting == "deployed" and self.candidates.tpc.runtime.reshape_copies

    @property
    def _scratch(self) -> tuple[Scratch, ...]:
        return self.overheads.scratch if self.overheads else ()

    @cached_property
    def _states(self) -> tuple[str, ...]:
        return tuple(n for n, t in self.candidates.graph.tensors.items() if t.kind is Kind.STATE)

    @cached_property
    def _carried(self) -> Mapping[str, str]:
        """For each buffer that a device's program writes over a state, that state."""
        graph = self.candidates.graph
        pairs = graph.states.items() if isinstance(graph, ConvertedGraph | PackagedGraph) else ()
        return {self._bases.get(name, name): state for name, state in pairs}

    @cached_property
    def _planned_states(self) -> tuple[str, ...]:
        if not self.overheads or not self.candidates.tpc.runtime.state_apart:
            return self._states
        pinned = self.overheads.packaged.offsets if self.overheads.packaged else {}
        written = self.candidates.graph.producers
        return tuple(name for name in self._states if name in pinned or name in written)

    def _tensor_term(self, name: str, size: Callable[[str, Widths], int]) -> Term:
        if not self.includes(name):
            return Term(name, (), lambda widths: 0)
        return Term(name, self.candidates.deciding(name), partial(size, name))

    @cached_property
    def _weight_terms(self) -> tuple[Term, ...]:
        graph, storage = self.candidates.graph, self._storage
        names = (name for name in graph.tensors if graph.is_constant(name) and self.includes(name))
        terms = tuple(self._tensor_term(name, storage.constant) for name in names)
        if self.overheads:
            terms += self.overheads.parameters + self.overheads.container
        return terms

    @cached_property
    def _runtime_terms(self) -> tuple[Term, ...]:
        return self.state_terms + (self.overheads.bookkeeping if self.overheads else ())

    @cached_property
    def _bops_terms(self) -> tuple[Term, ...]:
        """One term per product. The criteria that select by kind look at the two operands."""
        graph = self.candidates.graph
        every = self.criterion in (Criterion.Any, Criterion.AnyQuantizedNonFused)
        return tuple(
            Term(node.name, self.candidates.deciding(p.left, p.right), partial(self._bops, p))
            for node in graph.nodes
            for p in ops.products(graph, node)
            if every or self._includes_product(p)
        )

    def _includes_product(self, product: ops.Product) -> bool:
        deciding = self.candidates.deciding(product.left, product.right)
        configurable = any(len(self.candidates.choices[name].bits) > 1 for name in deciding)
        unwanted = Criterion.QNonConfigurable if configurable else Criterion.QConfigurable
        return bool(deciding) and self.criterion is not unwanted

    def _bops(self, product: ops.Product, widths: Widths) -> int:
        left, right = (self.candidates.bits(name, widths) for name in (product.left, product.right))
        return product.macs * (left or NOMINAL_FLOAT_BITS) * (right or NOMINAL_FLOAT_BITS)

    def _interior(self, step: Fusion) -> tuple[str, ...]:
        """Tensors inside a fusion never reach a device's memory; on paper they may be counted."""
        counted = self.accounting == "nominal"
        return tuple(name for name in step.interior if counted and self.includes(name))

    @cached_property
    def _bases(self) -> Mapping[str, str]:
        """For each view, the tensor whose buffer it shares."""
        bases: dict[str, str] = {}
        for fusion in () if self._copies_views else self.candidates.fusions:
            node = fusion.nodes[0]
            if len(fusion.nodes) == 1 and ops.OPS[node.op].view:
                base, view = node.inputs[0], node.outputs[0]
                same_width = self.candidates.deciding(base) == self.candidates.deciding(view)
                if same_width and not self.candidates.graph.is_constant(base):
                    bases[view] = bases.get(base, base)
        return bases

    @cached_property
    def _shape(self) -> Dataflow:
        """Which task touches which buffer, with every overwrite that some widths would allow."""
        graph = self.candidates.graph

        def buffers(names: Iterable[str]) -> tuple[int, ...]:
            return tuple(dict.fromkeys(x for x in map(self.buffer_of, names) if x is not None))

        tasks = [
            Task(
                buffers(step.inputs),
                buffers((*step.outputs, *self._interior(step))),
                buffers(self._overwritable(step)),
                self._inner_bytes(step),
            )
            for step in self.steps
        ]
        for at, stretch in self._stretch_at.items():
            overlap = next(((read, 0) for read in buffers([stretch.overwrites])), None)
            reads = tuple(x for x in tasks[at].reads if x not in buffers(stretch.trace.rings))
            tasks[at] = replace(tasks[at], reads=reads, overwrites=(), overlap=overlap)
        calls = calls_of(self.candidates)
        for at, step in enumerate(self.steps):
            if calls and (parts := buffers(calls.in_place.get(step.name, ()))):
                tasks[at] = replace(tasks[at], overwrites=(), parts=tuple((x, 0) for x in parts))
        for buffer, block in enumerate(self._scratch, len(self.buffers) - len(self._scratch)):
            first, last = block.first, block.last
            tasks[first] = replace(tasks[first], writes=(*tasks[first].writes, buffer))
            if last != first:
                tasks[last] = replace(tasks[last], reads=(*tasks[last].reads, buffer))
        kept, index = frozenset(buffers((*graph.leaving, *self._states))), self._buffer_index
        carried = tuple((index[name], index[state]) for name, state in self._carried.items())
        return Dataflow((0,) * len(self.buffers), tuple(tasks), kept, carried)

    @cached_property
    def _buffer_index(self) -> Mapping[str, int]:
        return {term.name: position for position, term in enumerate(self.buffers)}

    @cached_property
    def _stretch_at(self) -> Mapping[int, Stretch]:
        named = {stretch.name: stretch for stretch in self.stretches}
        return {at: named[x.name] for at, x in enumerate(self.steps) if x.name in named}

    def _overlap(self, at: int, widths: Widths) -> tuple[int, int]:
        stretch, overlap = self._stretch_at[at], self._shape.tasks[at].overlap
        assert overlap and isinstance(self.overheads, COverheads)
        return overlap[0], self.overheads.gap(
            stretch.stages, stretch.trace, stretch.overwrites, widths
        )

    def _parts(self, at: int, widths: Widths) -> tuple[tuple[int, int], ...]:
        calls, name = calls_of(self.candidates), self.steps[at].name
        assert calls is not None
        offsets = calls.part_offsets(name, self.candidates, widths)
        pairs = zip(self._shape.tasks[at].parts, calls.in_place[name], strict=True)
        return tuple((buffer, offsets[part]) for (buffer, _), part in pairs)

    def _overlapping(self, at: int, read: int) -> Term:
        """A stretch's output together with the input that it follows."""
        pair = self.buffers[read], self.buffers[self._shape.tasks[at].writes[0]]

        def cost(widths: Widths) -> float:
            given, made = (int(term.cost(widths)) for term in pair)
            return given + made - dataflow.shared_bytes(given, made, self._overlap(at, widths)[1])

        return Term(pair[1].name, self.candidates.deciding(*(term.name for term in pair)), cost)

    def _inner_bytes(self, step: Fusion) -> int:
        """What a control-flow op holds inside, which is never quantized."""
        if self.criterion is not Criterion.Any:
            return 0
        elements = sum(node.attrs.get("inner_elements", 0) for node in step.nodes)
        samples = self.candidates.graph.tensors[step.outputs[0]].samples
        return int(elements * samples * self.candidates.tpc.storage.float_bits // 8)

    def _overwritable(self, step: Fusion) -> tuple[str, ...]:
        graph, tpc = self.candidates.graph, self.candidates.tpc
        if self.accounting == "nominal" or not operator_set(tpc, graph, step.nodes[0]).in_place:
            return ()
        if step.outputs[0] in self._carried:
            return ()
        result = graph.tensors[step.outputs[0]]
        return tuple(
            name
            for name in step.inputs
            if (graph.tensors[name].elements, graph.tensors[name].dtype)
            == (result.elements, result.dtype)
        )

    def _equal_widths(self, task: Task, widths: Widths) -> tuple[int, ...]:
        def bits(buffer: int) -> int | None:
            return self.candidates.bits(self.buffers[buffer].name, widths)

        return tuple(buffer for buffer in task.overwrites if bits(buffer) == bits(task.writes[0]))

    def _unless_in_place(self, task: Task) -> Term:
        result = self.buffers[task.writes[0]]
        names = (self.buffers[buffer].name for buffer in (task.writes[0], *task.overwrites))
        return Term(
            result.name,
            self.candidates.deciding(*names),
            lambda widths: 0 if self._equal_widths(task, widths) else result.cost(widths),
        )


def _branch_by_branch(fusions: Sequence[Fusion], outputs: Sequence[str]) -> tuple[Fusion, ...]:
    """Depth first, beginning with the last output."""
    made_by = {name: index for index, fusion in enumerate(fusions) for name in fusion.outputs}
    tasks = tuple(
        Task(tuple(made_by[name] for name in fusion.inputs if name in made_by), (index,))
        for index, fusion in enumerate(fusions)
    )
    ends = [made_by[name] for name in reversed(outputs) if name in made_by]
    order = depth_first(Dataflow((0,) * len(tasks), tasks, frozenset()), ends)
    return tuple(fusions[index] for index in order)
