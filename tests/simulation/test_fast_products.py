import pytest
import torch
from torch import nn

import mpplanner as mp
from mpplanner.simulation import fast_products


def test_products_keep_their_precision_and_the_setting_is_put_back():
    given, (left, right) = torch.backends.mkldnn.matmul.fp32_precision, torch.randn(2, 300, 300)
    with fast_products.onednn_products():
        product = left @ right
    assert (product - left.double() @ right.double()).abs().max() < 1e-3  # 0.1 in bfloat16
    assert torch.backends.mkldnn.matmul.fp32_precision == given


@pytest.mark.parametrize(("offset", "is_rounded"), [(0, True), (1000, False)])
def test_bfloat16_is_taken_only_where_the_outputs_stay(monkeypatch, offset, is_rounded):
    monkeypatch.setattr(fast_products, "_FEWEST_MACS", 0)
    monkeypatch.setattr(fast_products, "_has_bfloat16", lambda: True)
    samples = torch.randn(4, 1, 256) + offset
    program = mp.prepare(nn.Linear(256, 32), [samples[0]]).source.program()
    inputs = {program.graph.inputs[0]: samples}
    exact = program.run(inputs)
    (found,) = fast_products.in_bfloat16(program, [(inputs, exact)]).run(inputs).values()
    assert found.dtype == torch.float32
    assert found.equal(*exact.values()) != is_rounded


def test_samples_that_come_one_at_a_time_are_compared_together(monkeypatch):
    monkeypatch.setattr(fast_products, "_FEWEST_MACS", 0)
    monkeypatch.setattr(fast_products, "_has_bfloat16", lambda: True)
    samples = torch.randn(4, 1, 1, 256)
    program = mp.prepare(nn.Linear(256, 32), [samples[0, 0]]).source.program()
    chunks = [(x, program.run(x)) for x in ({program.graph.inputs[0]: x} for x in samples)]
    assert fast_products.in_bfloat16(program, chunks) is not program
