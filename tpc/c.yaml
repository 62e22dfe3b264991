schema_version: 1
name: c
description: mpplanner's own C, on any 32-bit chip. BOARD+c adds a board's memories and core.
confirm: arm-none-eabi-gcc -O2 -mthumb -mcpu=cortex-m4 -c model.c && arm-none-eabi-size model.o
sources:
  code: The kernels as arm-none-eabi-gcc builds them for each core, in cores/
activations: &activations {bits: [16, 8, 4], base: 8, symmetric: false, symmetric_bits: [16], signedness: signed}
operator_sets:
  - name: layers
    ops: [conv, conv_transpose, linear]
    weights: {bits: [8, 7, 6, 5, 4, 3, 2], base: 8, narrow_range: true}
  - name: embeddings
    ops: [embedding]
    weights: {bits: [8, 7, 6, 5, 4, 3, 2], base: 8, narrow_range: true}
  - name: products
    ops: [matmul, einsum]
    input_bits: [16, 8]
    weights: {bits: [8], narrow_range: true, granularity: tensor}
  - name: global average
    ops: [avg_pool]
    global_pool: true
  - name: movement
    ops: [reshape, transpose, slice, split, concat, pad, resize, max_pool, avg_pool, expand, gather,
          rearrange, reduce_max, reduce_min]
    output: preserve
    constants: &constants {bits: [8], symmetric: false, granularity: tensor}
  - name: extrema
    ops: [maximum, minimum]
    output: preserve
    constants: *constants
    in_place: true
  - name: probabilities
    ops: [softmax]
    input_bits: [16, 8]
    activations: {<<: *activations, bits: [16, 8], fixed_range: [0, 1]}
    forbidden: &one_width [{input: 8, output: 16}, {input: 16, output: 8}]
  - name: log-probabilities
    ops: [log_softmax]
    input_bits: [8]
    activations: {<<: *activations, bits: [8], fixed_range: [-15.9375, 0.0625]}
  - name: gains
    ops: [batch_norm]
    constants: &wide_constants {<<: *constants, bits: [16, 8], base: 8, symmetric_bits: [16]}
  - name: slopes
    ops: [prelu]
    constants: *constants
    in_place: true
  - name: arithmetic
    ops: [add, sub, mul, div]
    constants: *wide_constants
    forbidden: [{constant: 16, input: 8}, {constant: 16, input: 4}]
    in_place: true
  - name: tables
    ops: [relu, relu6, clip, leaky_relu, abs, sigmoid, tanh, silu, hardswish, hardsigmoid, elu, gelu,
          softplus, mish, exp, quantize, sqrt, rsqrt, log, pow, erf, sin, cos, elementwise]
    in_place: true
fusing:
  - - [conv, conv_transpose, linear, add, sub, mul, batch_norm]
    - [relu, relu6, clip]
storage:
  scale_bits: 0  # each call's data is counted as it is written
  zero_point_bits: 0
  activation_alignment: 4
  arena_bytes: 16  # a kernel may read this far beyond its input, to no effect
runtime:
  confirmed_by: arm-none-eabi-gcc 12.2
  export: c
  float_statistics: true
  edge_bits: [16, 8]
