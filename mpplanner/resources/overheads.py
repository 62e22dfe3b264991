"""What a runtime takes beside the tensors: its file's structure, scratch and bookkeeping."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from mpplanner._util.units import round_up
from mpplanner.graph.model import Kind, Node
from mpplanner.graph.packaged import ConvertedGraph, PackagedGraph
from mpplanner.hardware import formula
from mpplanner.hardware.choices import Widths, as_packaged
from mpplanner.hardware.fusing import Fusion
from mpplanner.resources import modes, roofline
from mpplanner.resources.op_context import OpContext
from mpplanner.resources.storage import Deployed
from mpplanner.resources.terms import Term, fixed

# The names of terms that belong to no tensor or node.
_ACTIVATION_SCALES = "(activation scales)"
_CONTAINER = "(container)"
_RUNTIME = "(runtime)"


@dataclass(frozen=True)
class Scratch:
    """A block of the arena that belongs to no tensor, alive from one step to another."""

    size: Term
    first: int
    last: int


@dataclass(frozen=True, eq=False)
class Overheads:
    """A fusion costs what its first node does."""

    storage: Deployed
    steps: Sequence[Fusion]

    @cached_property
    def packaged(self) -> PackagedGraph | None:
        return as_packaged(self.storage.candidates.tpc, self.storage.candidates.graph)

    @cached_property
    def sites(self) -> tuple[OpContext, ...]:
        return tuple(self.storage.site(step.nodes[0]) for step in self.steps)

    @cached_property
    def parameters(self) -> tuple[Term, ...]:
        """Flash for quantization parameters that no constant accounts for."""
        candidates = self.storage.candidates
        per_op = (s.term(s.node.name, s.costs.parameters) for s in self.sites if s.costs.parameters)

        def grids(widths: Widths) -> int:
            return sum(self.storage.grid(choice.name, widths) for choice in candidates.activations)

        return (*per_op, Term(_ACTIVATION_SCALES, (), grids))

    @cached_property
    def container(self) -> tuple[Term, ...]:
        """Flash for the file's structure: by the target's figures, or the rest of a real file."""
        candidates = self.storage.candidates
        graph, storage = candidates.graph, candidates.tpc.storage
        if self.packaged:
            return (fixed(_CONTAINER, self._rest_of_file(self.packaged)),)
        if isinstance(graph, ConvertedGraph) and candidates.tpc.runtime.format:
            counted = self.parameter_bytes(dict.fromkeys(candidates.choices, 8))
            return (fixed(_CONTAINER, graph.structure_bytes - counted),)
        size = storage.container_bytes + storage.container_bytes_per_op * len(candidates.fusions)
        per_op = (s.term(_CONTAINER, s.costs.container) for s in self.sites if s.costs.container)
        return (fixed(_CONTAINER, size), *per_op)

    @cached_property
    def file_widths(self) -> Widths:
        return modes.file_widths(self.storage.candidates)

    @cached_property
    def scratch(self) -> tuple[Scratch, ...]:
        made_at = {name: at for at, step in enumerate(self.steps) for name in step.outputs}
        is_constant = self.storage.candidates.graph.is_constant
        blocks = []
        for step, site in enumerate(self.sites):
            blocks += [Scratch(size, step, step) for size in self._scratch_of(site)]
            if site.costs.prefetch:
                blocks += self._prefetched(step, site)
            if site.costs.gathering and step:
                inputs = self.steps[step].inputs
                first = min((made_at.get(n, 0) for n in inputs if not is_constant(n)), default=0)
                size = self._block(site.node, "gathering", site.term("", site.costs.gathering))
                blocks.append(Scratch(size, first, step - 1))
        return tuple(blocks)

    @cached_property
    def bookkeeping(self) -> tuple[Term, ...]:
        """RAM that is held throughout, outside the planned blocks."""
        candidates = self.storage.candidates
        runtime = candidates.tpc.runtime
        size = candidates.tpc.storage.arena_bytes + self._io_bookkeeping
        if runtime.bookkeeping != "0":
            size += self._about_model(runtime.bookkeeping, candidates.base_widths)
        terms = [fixed(_RUNTIME, size)] if size else []
        for site in (*self.sites, *self._inner_sites):
            formulas = (site.costs.bookkeeping, site.costs.tables)
            terms += [site.term(_RUNTIME, text) for text in formulas if text]
            if runtime.scratch_bookkeeping:
                terms += [_if_any(t, runtime.scratch_bookkeeping) for t in self._scratch_of(site)]
        inner = (size for site in self._inner_sites for size in self._scratch_of(site))
        return (*terms, *(Term(_RUNTIME, (), term.cost) for term in inner))

    def parameter_bytes(self, widths: Widths) -> int:
        """All quantization parameters: the constants' own, and `parameters`."""
        grids = sum(self.storage.grid(name, widths) for name in self.storage.constants)
        return grids + int(sum(term.cost(widths) for term in self.parameters))

    def startup(self, widths: Widths) -> int:
        """The least that the arena's planned part must be for the runtime to load the model.

        Loading borrows that part, and the bookkeeping that has not been taken yet.
        """
        runtime = self.storage.candidates.tpc.runtime
        if runtime.startup == runtime.op_startup == "0":
            return 0
        needed = self._about_model(runtime.startup, widths)
        sites = (*self.sites, *self._inner_sites)
        requests = [
            runtime.scratch_startup * sum(s.value(text, widths) > 0 for text in s.costs.scratch)
            for s in sites
        ]
        # An op that is prepared later has neither taken its tables nor requested its scratch.
        total, untaken = sum(requests), [0.0] * len(sites)
        for at, site in reversed(list(enumerate(sites))):
            later = max((untaken[other] for other in self._followers[at]), default=0)
            borrowed = site.value(site.costs.startup or runtime.op_startup, widths)
            needed = max(needed, math.ceil(borrowed + total - requests[at] - later))
            untaken[at] = later + requests[at] + site.value(site.costs.tables or "0", widths)
        unused = self.packaged.unused_bytes if self.packaged else ()
        return max(needed - self._io_bookkeeping, sum(map(self._aligned, unused)))

    def _rest_of_file(self, packaged: PackagedGraph) -> int:
        """Less than nothing is left if tensors share their data, which requantizing may undo."""
        widths = self.file_widths
        values = sum(self.storage.values(name, widths) for name in self.storage.constants)
        rest = packaged.file_bytes - values - self.parameter_bytes(widths)
        is_all_quantized = len(widths) == len(self.storage.candidates.choices)
        return rest if is_all_quantized else max(0, rest)

    @property
    def _io_bookkeeping(self) -> int:
        graph, tpc = self.storage.candidates.graph, self.storage.candidates.tpc
        return tpc.runtime.io_bookkeeping * (len(graph.inputs) + len(graph.outputs))

    @cached_property
    def _inner_sites(self) -> tuple[OpContext, ...]:
        inner = self.packaged.inner if self.packaged else ()
        return tuple(self.storage.site(node, graph) for graph in inner for node in graph.nodes)

    @cached_property
    def _followers(self) -> list[list[int]]:
        """For each site, some that are prepared after it in any order that the ops may be given."""
        count = len(self.sites) + len(self._inner_sites)
        if self.storage.candidates.tpc.runtime.order != "planned":
            return [[at + 1] if at + 1 < count else [] for at in range(count)]
        readers: dict[str, list[int]] = {}
        for at, step in enumerate(self.steps):
            for name in step.inputs:
                readers.setdefault(name, []).append(at)
        main = [[at for name in s.outputs for at in readers.get(name, ())] for s in self.steps]
        return main + [[] for _ in self._inner_sites]

    def _aligned(self, size: float) -> int:
        return round_up(math.ceil(size), self.storage.candidates.tpc.storage.activation_alignment)

    def _block(self, node: Node, label: str, size: Term) -> Term:
        name = f"{node.name} ({label})"
        return Term(name, size.choices, lambda widths: self._aligned(size.cost(widths)))

    def _scratch_of(self, site: OpContext) -> list[Term]:
        return [
            self._block(site.node, f"scratch {number}", site.term("", text))
            for number, text in enumerate(site.costs.scratch, 1)
        ]

    def _prefetched(self, step: int, site: OpContext) -> list[Scratch]:
        """The part that flash can deliver while the op before runs is there a step early."""
        candidates = self.storage.candidates
        whole, speed = site.term("", site.costs.prefetch), candidates.tpc.speed
        lead = math.inf if step else 0
        if step and speed and speed.flash_bandwidth:
            widest = {name: max(choice.bits) for name, choice in candidates.choices.items()}
            lead = roofline.time_of(self.sites[step - 1], widest).seconds * speed.flash_bandwidth
            lead = self._aligned(lead)
        early = Term("", whole.choices, lambda widths: min(lead, whole.cost(widths)))
        late = Term("", whole.choices, lambda widths: max(0, whole.cost(widths) - lead))
        return [
            Scratch(self._block(site.node, "prefetched", early), max(0, step - 1), step),
            Scratch(self._block(site.node, "buffered", late), step, step),
        ]

    def _about_model(self, text: str, widths: Widths) -> int:
        candidates = self.storage.candidates
        graphs = (candidates.graph, *(self.packaged.inner if self.packaged else ()))
        blocks = (block.size for block in self.scratch)
        inner = (size for site in self._inner_sites for size in self._scratch_of(site))
        scratch = sum(size.cost(widths) > 0 for size in (*blocks, *inner))
        tensors = [t for g in graphs for t in g.tensors.values()]
        fused = len(candidates.fusion_outputs)
        planned = sum(t.kind is Kind.ACTIVATION and t.elements > 0 for t in tensors) - fused
        planned -= len(candidates.graph.states)
        # A converter gives most ops one more constant: a shape, axes or a bias of zeros.
        declared = len(tensors) - fused + len(self.steps)
        if isinstance(candidates.graph, ConvertedGraph):
            declared = candidates.graph.declared_tensors
        known = candidates.tpc.constants | {
            "tensors": self.packaged.declared_tensors if self.packaged else declared,
            "ops": len(self.sites) + len(self._inner_sites),
            "subgraphs": len(graphs),
            "buffers": planned + scratch + len(self.packaged.unused_bytes if self.packaged else ()),
            "scratch_buffers": scratch,
        }
        return math.ceil(formula.evaluate(text, known.__getitem__))


def _if_any(size: Term, amount: int) -> Term:
    return Term(_RUNTIME, size.choices, lambda widths: amount if size.cost(widths) else 0)
