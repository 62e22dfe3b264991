"""The PyTorch models for which version_1/ holds plans, with the shape of a sample."""

from torch import nn
from torch.nn import functional as F

from tests.export.networks import Net


def lstm():
    layers = {"lstm": nn.LSTM(4, 6, batch_first=True), "head": nn.Linear(6, 3)}
    return Net(lambda m, x: m.head(m.lstm(x)[0][:, -1]), (5, 4), **layers)


def attention():
    block = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True)
    return Net(lambda m, x: m.head(m.block(x).mean(1)), (5, 8), block=block, head=nn.Linear(8, 3))


def pad():
    def forward(m, x):
        return m.head(m.stem(F.pad(x, (0, 1, 0, 1))).relu().flatten(1))

    return Net(forward, (2, 6, 6), stem=nn.Conv2d(2, 4, 3, 2), head=nn.Linear(36, 3))


def closure():
    model = Net(lambda m, x: m.head(m.body(x)), (4,), dense=nn.Linear(4, 6), head=nn.Linear(6, 3))
    model.body = lambda x: model.dense(x).relu()
    return model
