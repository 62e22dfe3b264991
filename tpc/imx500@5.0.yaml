schema_version: 1
extends: imx500@1.0
name: imx500
revision: "5.0"
description: Sony IMX500 vision sensor, capabilities 5.0 (16-bit activations between some ops).
operator_sets:
  - name: kernels
    activations: &wide {bits: [16, 8], base: 8, power_of_two: true}
  - name: movement
    ops: [reshape, transpose, slice, split]
    input_bits: [16, 8]
    output: preserve
  - name: narrow movement
    ops: [pad, max_pool, cast]
    output: preserve
  - name: lookup
    ops: [gather, expand]
    input_bits: [16, 8]
    output: preserve
    constants: {bits: [16], power_of_two: true, granularity: tensor}
  - name: concat
    ops: [concat]
    input_bits: [16, 8]
    activations: *wide
    constants: {bits: [8], power_of_two: true, granularity: tensor}
  - name: arithmetic
    ops: [add, sub, mul]
    input_bits: [16, 8]
    activations: *wide
    constants: &constants {bits: [8], power_of_two: true}
  - name: division
    ops: [div]
    constants: *constants
  - name: functions
    ops: [batch_norm, minimum, maximum, relu, relu6, leaky_relu, prelu, silu, hardswish, tanh, gelu,
          hardsigmoid, clip, exp, sin, cos]
    input_bits: [16, 8]
    activations: *wide
  - name: sigmoid
    ops: [sigmoid]
    input_bits: [16, 8]
    activations: {bits: [8], power_of_two: true}
fusing:
  - - [conv, conv_transpose]
    - [relu, relu6, leaky_relu, clip, silu, gelu, hardswish, hardsigmoid, prelu, sigmoid, tanh]
  - - [linear]
    - [relu, relu6, leaky_relu, clip, silu, gelu, hardswish, hardsigmoid, sigmoid, tanh]
  - - [add, sub, mul, div]
    - [relu, relu6, leaky_relu, clip]
