"""A quantized model as its target will hold it, after the changes that alter no output."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from mpplanner.device import carrying, simplifying
from mpplanner.device.c import backend as c
from mpplanner.device.c.finished import as_finished
from mpplanner.device.candidates import find_candidates
from mpplanner.device.ports import with_ports_as_state
from mpplanner.device.program import BoundProgram, Refusal, UnsupportedError
from mpplanner.device.pruning import DroppedChannels, pruned
from mpplanner.device.tflite import searchable
from mpplanner.device.tflite.loading import load
from mpplanner.device.tflite.loading_moves import pads_blocks
from mpplanner.device.tflite.schema import FORMAT
from mpplanner.device.tflite.serializing import serialize
from mpplanner.errors import TargetError, first_few
from mpplanner.graph.model import Graph
from mpplanner.hardware.choices import Candidates
from mpplanner.hardware.rules import Rule
from mpplanner.hardware.schema import TargetPlatformCapabilities
from mpplanner.planning.exact import storing, striping
from mpplanner.planning.exact.repacking import repacked
from mpplanner.readers.cutting import where_to_cut
from mpplanner.readers.source import Source
from mpplanner.readers.states import fed_back
from mpplanner.readers.tflite.reader import TFLiteSource, from_bytes
from mpplanner.resources.usage import Ceilings


class NotKeptError(TargetError):
    """The model cannot go to the target with its own codes and scales."""


@dataclass(frozen=True, eq=False)
class ExactModel:
    """The programs are None for a file with ops that only its runtime computes."""

    candidates: Candidates  # each with its one width
    given: BoundProgram | None  # the source's
    program: BoundProgram | None  # the device's
    file: bytes | None  # the .tflite file, unless the target takes our C
    dropped: tuple[DroppedChannels, ...]
    # The input of the source that each of its outputs becomes on the device, by their places.
    fed: Mapping[int, int] = field(default_factory=dict)


def is_quantized(graph: Graph) -> bool:
    """Whether activations are held as codes, and not only weights."""
    return any(x.stored and not graph.is_constant(x.name) for x in graph.tensors.values())


def exact_model(
    source: Source,
    tpc: TargetPlatformCapabilities,
    rules: Sequence[Rule],
    batch_size: int,
    ceilings: Ceilings,
    states: Mapping[str, str] | None = None,
) -> ExactModel:
    """To keep the `ceilings`, a .tflite file gets stripes, and our C coded weights."""
    if tpc.runtime.export not in (c.FORMAT, FORMAT):
        raise NotKeptError(
            f"Without data a quantized model keeps its codes, and {tpc.label} takes no file that "
            "holds them. Name a target such as c, nano33ble+c, tflm or ethos-u55, or give typical "
            "inputs (--data)."
        )
    if batch_size != 1:
        raise NotKeptError(
            "A device's file is written for one sample at a time. Leave batch_size out."
        )
    _check_rules(source, tpc, rules)
    given, refusals = (
        load(source.file) if isinstance(source, TFLiteSource) else (_qdq(source, tpc), ())
    )
    fed = {at: source.graph.inputs.index(x) for at, x in fed_back(source, states or {}).items()}
    carried = with_ports_as_state(given, fed) if fed and not refusals else given
    if tpc.runtime.export == c.FORMAT:
        return replace(_as_c(source, carried, refusals, tpc, ceilings), given=given, fed=fed)
    if not fed:
        return _as_file(source, None if refusals else given, tpc, ceilings)
    _check_variables(source, carried, bool(refusals or given.states), tpc)
    program, dropped = _simplified(carried)
    program = carrying.for_tflite(simplifying.with_flat_dense_outputs(program))
    written = from_bytes(serialize(program), source.graph.name)
    written = replace(written, graph=replace(written.graph, parameters=source.graph.parameters))
    return replace(_as_file(written, program, tpc, ceilings), given=given, dropped=dropped, fed=fed)


def _check_variables(
    source: Source, program: BoundProgram, is_kept: bool, tpc: TargetPlatformCapabilities
) -> None:
    """`is_kept` says that the file's operators cannot be written anew."""
    if tpc.runtime.format != FORMAT:
        reason = f"the compiler for {tpc.label} takes none"
    elif is_kept:
        reason = "it has state already, or ops that only its runtime computes"
    elif any(program.operands[state.buffer].dtype == "uint8" for state in program.states):
        reason = "the runtime does not reset a uint8 variable to its zero point"
    else:
        return
    raise NotKeptError(
        f"With its own codes, {source.graph.name} cannot be given state: {reason}. Leave out "
        "states (--state), and copy those outputs to their inputs in the firmware."
    )


def with_data(source: Source) -> str:
    """The start of a sentence on the other way in."""
    is_searchable = isinstance(source, TFLiteSource) and not searchable.obstacles(source.graph)
    given = "data" if is_searchable else "the float model and data"
    return f"With {given} (--data), a search quantizes it anew"


def _qdq(source: Source, tpc: TargetPlatformCapabilities) -> BoundProgram:
    from mpplanner.planning.exact.from_qdq import load_qdq  # ONNX's libraries load slowly
    from mpplanner.readers.onnx.reader import OnnxSource

    assert isinstance(source, OnnxSource)
    program, refusals = load_qdq(source, tpc)
    if program is None:
        raise NotKeptError(
            f"{source.graph.name} cannot go to {tpc.label} with its own codes. "
            f"{first_few(list(map(str, refusals)), 3)}. Quantize all of it in the QDQ format, with "
            "8-bit activations and symmetric int8 weights, and replace any op that cannot be "
            f"written. {with_data(source)}."
        )
    return program


def _check_rules(source: Source, tpc: TargetPlatformCapabilities, rules: Sequence[Rule]) -> None:
    if not rules:
        return
    plain = find_candidates(source.graph, tpc)
    fix = f"Without data every width stays: leave the rule out. {with_data(source)}."
    try:
        ruled = find_candidates(source.graph, tpc, rules)
    except TargetError as error:
        raise TargetError(f"{error} {fix}") from None
    for name, choice in plain.choices.items():
        other = ruled.choices.get(name)
        if not other or getattr(other, "group_size", None) != getattr(choice, "group_size", None):
            raise TargetError(f"A rule would change how {name!r} is stored. {fix}")


def _simplified(program: BoundProgram) -> tuple[BoundProgram, tuple[DroppedChannels, ...]]:
    return pruned(simplifying.with_constants_folded(program))


def _as_c(
    source: Source,
    given: BoundProgram,
    refusals: Sequence[Refusal],
    tpc: TargetPlatformCapabilities,
    ceilings: Ceilings,
) -> ExactModel:
    graph = source.graph
    if not refusals:
        program, dropped = _simplified(given)
        program = simplifying.with_float_functions_tabulated(program)
        program = simplifying.with_outputs_written(c.with_rows_apart(c.without_pad_copies(program)))
        program = carrying.for_c(program)
        refusals = tuple(_without_kernel(program))
    if refusals:
        remedy = "Replace those ops, leave them to the firmware, or use tflm if that runs them."
        if isinstance(source, TFLiteSource) and not searchable.obstacles(graph):
            remedy = f"Convert it again with int8 weights and activations. {with_data(source)}."
        raise NotKeptError(
            f"{graph.name} cannot be written as C with its own codes. "
            f"{first_few(list(map(str, refusals)), 3)}. {remedy}"
            + where_to_cut(source, graph, [each.node for each in refusals])
        )
    program, notes = storing.within(ceilings, program, tpc)
    candidates = as_finished(program, tpc, graph.name)
    described = replace(candidates.graph, parameters=graph.parameters, notes=(*graph.notes, *notes))
    return ExactModel(replace(candidates, graph=described), given, program, None, dropped)


def _without_kernel(program: BoundProgram) -> Iterator[Refusal]:
    tensors = program.operands
    for each in program.operators:
        inputs, output = [tensors[name] for name in each.inputs], tensors[each.output]
        try:
            program.kernels[each.name].calls(inputs, output)
        except UnsupportedError as error:
            yield Refusal(each.origin, "it computes in float32" if output.is_float else str(error))


def _is_file_of(program: BoundProgram, source: Source) -> bool:
    """Not if it has further operators, which work out shapes that are known, or one that fails."""
    if pads_blocks(program):
        return False
    origins = {each.origin.name for each in program.operators}
    return isinstance(source, TFLiteSource) and len(origins) == len(source.graph.nodes)


def _as_file(
    source: Source, given: BoundProgram | None, tpc: TargetPlatformCapabilities, ceilings: Ceilings
) -> ExactModel:
    """The source's own operators stay, unless a change is worth making.

    A file with state keeps them in any case, since the firmware is written for how it holds that.
    """
    graph, is_loaded = source.graph, tpc.runtime.format == FORMAT
    program, dropped = _simplified(given) if given and not given.states else (None, ())
    if program and is_loaded:
        program = simplifying.with_flat_dense_outputs(program)
    if program and (program is not given or not _is_file_of(program, source)):
        source = from_bytes(serialize(program), graph.name)
    assert isinstance(source, TFLiteSource)
    if is_loaded:
        source = repacked(source, tpc)
    source, notes = striping.within(ceilings, source, program, tpc) if program else (source, ())
    described = replace(source.graph, parameters=graph.parameters, notes=(*graph.notes, *notes))
    candidates = find_candidates(described, tpc, (), source.values)
    return ExactModel(candidates, given, program or given, source.file.data, dropped)
