"""What weights take in flash once they are entropy-coded, by our own coder or by Vela's."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from mpplanner._util.units import round_up
from mpplanner.device import coding, compression
from mpplanner.device.c.backend import FORMAT as C_FORMAT
from mpplanner.device.tflite import vela
from mpplanner.graph import ops
from mpplanner.hardware.choices import CODED_BITS, Candidates, WeightChoice, coded_width

# Bits a weight that a budget may ask of a whole model, beside the coder's tables. A search takes
# single layers lower, but no model is known to survive less on average.
_LEAST_RATE = 1.5
_MOST_ENCODED = 2**18  # weights; Vela's coder is given a sample of a larger layer's channels
_MICROBLOCK, _BLOCK_DEPTH = 8, 32  # channels, as the Ethos-U reads them


def with_rates(candidates: Candidates) -> Candidates:
    """The layers that the target can code are offered every rate down to a least one."""

    def offered(choice: WeightChoice) -> WeightChoice:
        if not _can_code(candidates, choice):
            return choice
        elements = candidates.graph.tensors[choice.name].elements
        size = least_bytes(candidates, choice.name) + math.ceil(_LEAST_RATE * elements / 8)
        return (
            replace(choice, least_rate=coded_width(size, elements)) if size < elements else choice
        )

    return replace(candidates, weights=tuple(map(offered, candidates.weights)))


def coded_bytes(candidates: Candidates, weights: str, codes: np.ndarray) -> int:
    """For int8 codes in the graph's layout."""
    if _is_ours(candidates):
        return coding.coded_bytes(candidates, weights, codes)
    if not vela.is_installed():
        return math.ceil(likely_rate(candidates, codes) * codes.size / 8)
    node = ops.layer_nodes(candidates.graph, weights)[0]
    rows = codes.T if node.attrs.get("out_axis") else np.moveaxis(codes, 1, -1)
    rows = rows.reshape(len(rows), -1, *((1, 1, *rows.shape[1:])[-2:]))
    count = round_up(len(rows), _MICROBLOCK) // _MICROBLOCK
    taken = np.arange(len(rows)) // _MICROBLOCK % min(count, -(-codes.size // _MOST_ENCODED)) == 0
    size = _by_vela(rows[taken], ops.is_depthwise(candidates.graph, node))
    return math.ceil(size / taken.mean())


def least_bytes(candidates: Candidates, weights: str) -> int:
    """What the layer takes whatever its codes: headers and tables."""
    return coding.least_coded_bytes(candidates, weights) if _is_ours(candidates) else 0


def likely_rate(candidates: Candidates, sample: np.ndarray) -> float:
    """The further bits a weight, as an estimate, for codes that are distributed like a sample."""
    if _is_ours(candidates):
        shares = np.bincount(sample.view(np.uint8).ravel()) / sample.size
        return -float(shares @ np.log2(shares, where=shares > 0, out=np.zeros(len(shares))))
    bits = compression.coded_bits(sample, sample.size, sample.size)
    return bits * candidates.tpc.storage.compression_margin / sample.size


def _is_ours(candidates: Candidates) -> bool:
    return candidates.tpc.runtime.export == C_FORMAT


def _can_code(candidates: Candidates, choice: WeightChoice) -> bool:
    spec, is_free = choice.spec, choice.reason == "target" and CODED_BITS in choice.bits
    has_steps = spec.symmetric and not spec.power_of_two and not choice.group_size
    if not (is_free and has_steps and ops.layer_nodes(candidates.graph, choice.name)):
        return False
    if _is_ours(candidates):
        return coding.can_code(candidates, choice.name)
    return candidates.tpc.storage.compression != "none"


def _by_vela(codes: np.ndarray, is_depthwise: bool) -> int:
    """From (outputs, height, width, inputs). Vela walks them in the order with less padding."""
    from ethosu import mlw_codec

    taps, depth = math.prod(codes.shape[1:3]), codes.shape[3]
    padded = round_up(depth, _MICROBLOCK) * round_up(taps, 4), round_up(depth, _BLOCK_DEPTH) * taps
    taps_first = not is_depthwise and (depth <= _MICROBLOCK or padded[0] <= padded[1])
    volume = np.ascontiguousarray(codes, np.int16)
    stream, _ = mlw_codec.reorder_encode(
        _MICROBLOCK, _MICROBLOCK, volume, _BLOCK_DEPTH, is_depthwise, taps_first, 8, 8, 8
    )
    return len(stream)
