schema_version: 1
name: generic
description: An ideal integer device that holds packed tensors alone, with no memory limit.
sources:
  all: A definition, not a device.
activations: {bits: [16, 8, 4], base: 8, symmetric: false}
operator_sets:
  - name: kernels
    ops: [conv, conv_transpose, linear, matmul, einsum, embedding, lstm, gru, rnn]
    weights: {bits: [8, 4, 2], base: 8, groups_on_request: true}
  - name: movement
    ops: [reshape, transpose, slice, split, pad, expand, gather, rearrange, max_pool]
    output: preserve
fusing:
  - - [conv, conv_transpose, linear, batch_norm]
    - [relu, relu6, clip, leaky_relu, prelu, elu, gelu, silu, hardswish, hardsigmoid, sigmoid, tanh]
  - - [add, sub, mul, div]
    - [relu, relu6, clip, leaky_relu]
  # Attention applies its mask inside the softmax.
  - - [add, where]
    - [softmax]
float_fallback: true
storage:
  exact: true
