"""What a board's kernels get wrong is named in a user's file.

Each case lists the targets whose own build of TFLite Micro and CMSIS-NN, run under QEMU, fails on
that file or differs from the reference kernels. Some read memory that is not theirs, and so differ
only where that holds no zeros; large sums and SVDF need inputs that reach their limits.
"""

import numpy as np
import pytest

pytest.importorskip("tflite_micro", reason="the tflite-micro package is not installed")

import mpplanner as mp
from tests.readers.tflite.building import Net
from tests.readers.tflite.single import binary, conv, dense, pad, transpose, upconv
from tests.readers.tflite.specimens import SHAPE, lstm, svdf

PLAIN, DSP, HELIUM = BOARDS = ("rp2040", "tflm", "tflm-helium")
TARGETS = {name: mp.load_tpc(name) for name in (*BOARDS, "tflm-host")}
WIDE = {"dtype": "int16"}
ROW = (1, 1, 16, 8)


def coherent(sides):
    """A 16-bit convolution whose 4,096 weights all pull one way."""
    net, result = conv((1, *sides, 4096), 2, (1, 1), **WIDE)
    net.model.buffers[net.graph.tensors[1].buffer].data = np.full(2 * 4096, 127, np.uint8)
    net.graph.tensors[result].quantization.scale = [60.0]
    return net, result


def filtered():
    net = Net()
    return net, svdf(net, net.input(SHAPE))


def recurrent(steps, dtype="int8"):
    net = Net(dtype)
    return net, lstm(net, net.input(SHAPE), steps)


CASES = {
    "groups": (lambda: conv((1, 4, 4, 8), 8, (3, 3), groups=4), ()),
    "groups, 4 bits": (lambda: conv((1, 4, 4, 8), 8, (3, 3), groups=4, bits=4), BOARDS),
    "groups, 16 bits": (lambda: conv((1, 4, 4, 8), 8, (3, 3), groups=4, **WIDE), BOARDS),
    "groups, no bias": (lambda: conv((1, 4, 4, 8), 8, (3, 3), groups=4, bias=False), BOARDS),
    "long": (lambda: conv((1, 1, 70_000, 2), 2, (1, 9), (1, 7), same=False), BOARDS),
    "long, 16 bits": (lambda: conv((1, 1, 70_000, 2), 2, (1, 9), (1, 7), same=False, **WIDE), ()),
    "long, pointwise": (lambda: conv((1, 1, 70_000, 2), 2, (1, 1)), ()),
    "deep": (lambda: conv((1, 3, 3, 8000), 2, (3, 3), same=False), (PLAIN,)),
    "603 weights, 5 outputs": (lambda: conv((1, 2, 2, 67), 5, (3, 3), **WIDE), (DSP,)),
    "603 weights, 4 outputs": (lambda: conv((1, 2, 2, 67), 4, (3, 3), **WIDE), ()),
    "large sums, odd": (lambda: coherent((1, 3)), (PLAIN, DSP)),
    "large sums, even": (lambda: coherent((1, 4)), ()),
    "row": (lambda: conv(ROW, 4, (1, 5)), ()),
    "row, left over": (lambda: conv(ROW, 4, (1, 3), (1, 2), same=False), (HELIUM,)),
    "row, padded by 1": (lambda: conv(ROW, 4, (1, 3), (1, 2)), ()),
    "row, padded by 3": (lambda: conv(ROW, 4, (1, 5), (1, 2)), (HELIUM,)),
    "multiplier, odd": (lambda: conv((1, 5, 5, 3), 6, (3, 3), groups=0, bits=4), BOARDS),
    "multiplier, even": (lambda: conv((1, 5, 5, 4), 8, (3, 3), groups=0, bits=4), ()),
    "depthwise, 4 bits": (lambda: conv((1, 3, 3, 8), 8, (3, 3), groups=0, bits=4), (HELIUM,)),
    "row, 4 bits": (lambda: conv(ROW, 4, (1, 5), (1, 2), bits=4), ()),
    "row, 4 bits, odd": (lambda: conv((1, 1, 16, 3), 4, (1, 7), (1, 4), bits=4), (HELIUM,)),
    "long depthwise": (lambda: conv((1, 1, 40_000, 2), 2, (1, 3), groups=0), (PLAIN, DSP)),
    "depthwise, no bias": (lambda: conv((1, 3, 3, 130), 130, (3, 3), groups=0, bias=0), (HELIUM,)),
    "dense, short bias": (lambda: dense((1, 8), 4, bias="int32", **WIDE), BOARDS),
    "dense, scales": (lambda: dense((1, 8), 4, per_channel=True, **WIDE), BOARDS),
    "SVDF": (filtered, BOARDS),
    "LSTM": (lambda: recurrent(16), ()),
    "LSTM by steps": (lambda: recurrent(1), BOARDS),
    "LSTM by steps, float": (lambda: recurrent(1, "float32"), ()),
    "transposed": (lambda: upconv((1, 4, 4, 8), 4, (4, 4), (2, 2)), BOARDS),
    "transposed, valid": (lambda: upconv((1, 4, 4, 8), 4, (4, 4), (2, 2), same=False), ()),
    "transposed, deep": (lambda: upconv((1, 4, 4, 17), 4, (4, 4), (2, 2)), ()),
    "transposed, ReLU": (lambda: upconv((1, 4, 4, 8), 4, (2, 2), (2, 2), relu=True), BOARDS),
    "transpose of 5": (lambda: transpose((2, 3, 2, 3, 2), (0, 2, 4, 3, 1)), BOARDS),
    "transpose of 5, 16 bits": (lambda: transpose((2, 3, 2, 3, 2), (0, 2, 4, 3, 1), **WIDE), ()),
    "wide transpose": (lambda: transpose((9, 10_000), (1, 0)), (HELIUM,)),
    "pad of 5": (lambda: pad((2, 2, 2, 2, 2), [(0, 1)] * 5), BOARDS),
    "maximum of 5": (lambda: binary("MAXIMUM", (2, 2, 2, 2, 2), (2, 2, 2, 2, 2)), BOARDS),
    "minimum by row": (lambda: binary("MINIMUM", (1, 4, 3, 2), (1, 4, 1, 1)), BOARDS),
    "minimum by channel": (lambda: binary("MINIMUM", (1, 4, 3, 2), (1, 1, 1, 2)), ()),
}


@pytest.mark.parametrize("case", CASES)
def test_a_file_is_flagged_where_it_goes_wrong(case, tmp_path):
    build, wrong = CASES[case]
    net, result = build()
    path = net.save(tmp_path / "model.tflite", result)
    gaps = {name: mp.analyze(path, tpc=tpc).unsupported for name, tpc in TARGETS.items()}
    assert {name for name in gaps if gaps[name]} == set(wrong)
    assert all("kernel cannot compute" in gap for found in gaps.values() for gap in found)


def test_a_target_can_lift_a_limit(tmp_path):
    board = tmp_path / "board.yaml"
    board.write_text("extends: tflm-helium\nkernel_limits: {helium_depthwise: {when: 0}}")
    net, result = CASES["depthwise, 4 bits"][0]()
    assert not mp.analyze(net.save(tmp_path / "model.tflite", result), tpc=board).unsupported


def test_a_limit_is_checked_when_its_target_is_read(tmp_path):
    path = tmp_path / "board.yaml"
    for limit, message in (
        ("{operators: [CONV2D], when: 1, case: it}", "CONV_2D"),
        ("{operators: [CONV_2D], when: input_bytes > 9, case: it}", "'input_bytes' is not known"),
    ):
        path.write_text(f"extends: tflm\nkernel_limits: {{mine: {limit}}}")
        with pytest.raises(mp.TargetError, match=message):
            mp.load_tpc(path)
