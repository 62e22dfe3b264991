"""The README's first command ends with firmware that reads digits."""

import re

import torch
from sklearn.linear_model import LogisticRegression
from torch import nn

from examples import digits
from tests.export.c_building import needs_gcc


@needs_gcc
def test_the_firmware_reads_the_digits(tmp_path, capsys):
    """With a linear model, which is quick to train and to plan."""
    (pictures, labels), test = digits.load_data()
    fitted = LogisticRegression(max_iter=300).fit(pictures.flatten(1), labels)
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 10)).eval()
    state = {"1.weight": fitted.coef_, "1.bias": fitted.intercept_}
    model.load_state_dict({name: torch.tensor(x) for name, x in state.items()})
    digits.deploy(model, pictures[:64], test, tmp_path)
    out = capsys.readouterr().out
    right = int(re.search(r"reads (\d+) of 497", out)[1])
    assert abs(right - 497 * fitted.score(test[0].flatten(1), test[1])) <= 5
    assert all(word in out for word in ("nano33ble+c: fits", "Flash", "RAM", "Latency"))
