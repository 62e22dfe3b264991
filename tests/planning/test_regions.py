"""Where channels can carry factors. Any factors there must leave the outputs as they were."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import mpplanner as mp
from mpplanner.graph.ops import SELF_GATED
from mpplanner.planning.equalization.equalizing import rescaled
from mpplanner.planning.equalization.regions import FIXED, find_regions


class Net(nn.Module):
    """A stem, `body(self, x)`, and a head. The body may use these layers."""

    def __init__(self, body, head):
        super().__init__()
        self.body, self.stem, self.head = body, nn.Conv2d(3, 8, 1), head
        self.a, self.b, self.narrow = nn.Conv2d(8, 8, 1), nn.Conv2d(8, 8, 1), nn.Conv2d(8, 4, 1)
        self.grouped, self.up = nn.Conv2d(8, 8, 3, groups=2), nn.ConvTranspose2d(8, 8, 2, 2)
        self.batch, self.group, self.prelu = nn.BatchNorm2d(8), nn.GroupNorm(2, 8), nn.PReLU(8)
        self.across, self.gain = nn.Linear(4, 4), nn.Parameter(torch.rand(8, 1, 1))
        nn.init.normal_(self.group.bias)
        nn.init.normal_(self.batch.bias)

    def forward(self, x):
        return self.head(self.body(self, self.stem(x)))


def writers(model, inputs):
    """The kernels and gains that get factors, once random factors have proved harmless."""
    prepared = mp.prepare(model, [inputs], "generic")
    program, graph = prepared.source.program(), prepared.graph
    gates = [node for node in graph.nodes if node.op in SELF_GATED]
    names = {node.name for node in gates}
    regions = find_regions(program, prepared.candidates.choice_of, names, graph.outputs)
    factors = np.exp(np.random.default_rng(0).normal(size=len(regions.region)))
    changed, _ = rescaled(program, regions, gates, factors / factors[regions.inverse])
    values = inputs.values() if isinstance(inputs, dict) else [inputs]
    stacks = {name: x[:, None] for name, x in zip(graph.inputs, values, strict=True)}
    old, new = program.run(stacks), changed.run(stacks)
    assert all(torch.allclose(old[name], new[name], atol=1e-4) for name in old)
    return {x.kernel.removesuffix(".weight") for x in regions.scalers if (x.writes != FIXED).any()}


def squeeze_excite(net, x):
    x = functional.hardswish(x)
    return x * functional.hardsigmoid(net.b(net.a(x.mean((2, 3), keepdim=True)).relu()))


BODIES = {
    "residual": (lambda n, x: (x + n.b(n.a(x).relu())).relu(), "stem a b"),
    "squeeze-excite": (squeeze_excite, "stem a"),
    "gated product": (lambda n, x: functional.gelu(n.a(x)) * n.b(x), "stem b"),
    "SiLU-gated product": (lambda n, x: functional.silu(n.a(x)) * n.b(x), "stem b"),
    "groups": (lambda n, x: n.grouped(n.prelu(x)), "stem grouped"),
    "transposed": (lambda n, x: n.up(functional.interpolate(x, scale_factor=2)), "stem up"),
    "pools": (lambda n, x: functional.avg_pool2d(functional.max_pool2d(x, 2), 2) / 3, "stem"),
    "concatenation": (lambda n, x: torch.cat([n.narrow(x), x[:, 4:].tanh()], 1), "stem narrow"),
    "shuffle": (lambda n, x: x.view(-1, 2, 4, 4, 4).transpose(1, 2).reshape(-1, 8, 4, 4), "stem"),
    "channels of zeros": (
        lambda n, x: functional.pad(n.narrow(x), (0, 0, 0, 0, 0, 4)) + n.a(x),
        "stem narrow a",
    ),
    "reflection": (lambda n, x: functional.pad(x, (1, 1, 1, 1), "reflect"), "stem"),
    "batch norm": (lambda n, x: n.batch(x.relu()), "stem batch"),
    "group norm": (lambda n, x: n.group(x).relu(), "group"),
    "layer scale": (lambda n, x: x.tanh() * n.gain, "gain"),
    "GELU": (lambda n, x: functional.gelu(x), ""),
    "square": (lambda n, x: x * x, ""),
    "offset": (lambda n, x: x + 1, ""),
    "reciprocal": (lambda n, x: n.a(x) / (x.abs() + 1), "a"),
    "padding with ones": (lambda n, x: functional.pad(x, (1, 1, 1, 1), value=1.0), ""),
    "mean of channels": (lambda n, x: x - x.mean(1, keepdim=True), ""),
    "largest channel": (lambda n, x: x - x.amax(1, keepdim=True), ""),
    "layer across positions": (lambda n, x: n.across(x), ""),
    "shared layer": (lambda n, x: n.a(n.a(x).relu()), ""),
}


@pytest.mark.parametrize("name", BODIES)
def test_each_kind_of_region(name):
    body, wanted = BODIES[name]
    torch.manual_seed(0)
    model = Net(body, nn.Conv2d(8, 2, 1)).eval()
    assert writers(model, torch.randn(2, 3, 4, 4)) == set(wanted.split())


def test_a_flattened_picture_keeps_its_channels():
    torch.manual_seed(0)
    model = Net(lambda n, x: x.permute(0, 2, 3, 1).flatten(1), nn.Linear(128, 2)).eval()
    assert writers(model, torch.randn(2, 3, 4, 4)) == {"stem"}


def transformer(name):
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    sizes = {"num_hidden_layers": 1, "num_attention_heads": 2, "hidden_size": 8}
    tokens = {"input_ids": torch.randint(20, (2, 5))}
    if name == "ViT":
        config = transformers.ViTConfig(**sizes, intermediate_size=16, image_size=8, patch_size=4)
        return transformers.ViTForImageClassification(config), torch.randn(2, 3, 8, 8)
    if name == "DistilBERT":
        config = transformers.DistilBertConfig(**sizes, hidden_dim=16, vocab_size=20)
        return transformers.DistilBertForSequenceClassification(config), tokens
    if name == "GPT-2":
        config = transformers.GPT2Config(**sizes, vocab_size=20, use_cache=False)
        return transformers.GPT2LMHeadModel(config), tokens
    config = transformers.LlamaConfig(**sizes, intermediate_size=16, vocab_size=20, use_cache=False)
    return transformers.LlamaForCausalLM(config), tokens


# After a post-norm, the shortcut takes the values to the next norm as they are. GPT-2's last norm
# is read by a kernel that is also the embedding.
TRANSFORMERS = {
    "ViT": "layernorm_before q_proj k_proj v_proj layernorm_after layernorm",
    "DistilBERT": "q_lin k_lin v_lin output_layer_norm pre_classifier",
    "GPT-2": "ln_1 c_attn ln_2",
    "Llama": "input_layernorm q_proj k_proj v_proj post_attention_layernorm up_proj norm",
}


@pytest.mark.parametrize("name", TRANSFORMERS)
@pytest.mark.sampled(2)
def test_transformers(name):
    model, inputs = transformer(name)
    for parameter in model.parameters():
        nn.init.normal_(parameter, std=0.5)
    found = {x.rpartition(".")[2] for x in writers(model.eval(), inputs)}
    assert found == set(TRANSFORMERS[name].split())


def test_a_transformer_as_an_onnx_file(tmp_path):
    model, inputs = transformer("GPT-2")
    for parameter in model.parameters():
        nn.init.normal_(parameter, std=0.5)
    tokens = inputs["input_ids"]
    torch.onnx.export(model.eval(), (tokens[:1],), tmp_path / "model.onnx", verbose=False)
    found = {x.rpartition(".")[2] for x in writers(tmp_path / "model.onnx", tokens)}
    assert found >= set(TRANSFORMERS["GPT-2"].split())
