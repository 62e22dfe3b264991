schema_version: 1
name: max78000
description: Analog Devices MAX78000 CNN accelerator, without streaming. 1-bit weights are not offered.
sources:
  all: analogdevicesinc/ai8x-synthesis, README.md
activations: {bits: [8], power_of_two: true, signedness: signed}
input_bits: [8]
operator_sets:
  - name: kernels
    ops: [conv, conv_transpose, linear]
    weights: {bits: [8, 4, 2], base: 8, power_of_two: true, granularity: tensor}
  - name: movement
    ops: [reshape, transpose, concat, max_pool, avg_pool]
    output: preserve
fusing:
  - [[conv, conv_transpose, linear], [relu, abs]]
rounding: half_up
storage:
  bias_bits: 8
  integer_bias: false
  scale_bits: 0
  # A bank of data memory serves four of the 64 processors. Counting a tensor in all 16 banks is
  # the usual layout; placing narrow tensors in different banks by hand can need less.
  activation_elements: elements // channels * round_up(channels, 64)
runtime:
  order: listed
  other_ops: missing
  most_layers: 32
memory:
  flash: 432 KiB
  ram: 512 KiB
ops:
  conv: &layer
    requires: >-
      groups == 1 and stride == 1 and padding <= 2 and max(in_channels, out_channels) <= 1024
      and (kernel_width <= 9 and (dilation == 1 or kernel_width <= 3) if rank == 3 else
      rank == 4 and dilation == 1 and kernel_width == kernel_height and (window == 1 or window == 9))
    restriction: a 1x1 or 3x3 kernel (1-D, up to 9), stride 1, no groups and up to 1,024 channels
    # Each processor holds the kernels of its own input channel.
    stored_weights: weights // depth * round_up(depth, 64)
  conv_transpose:
    <<: *layer
    requires: stride == 2 and kernel_width == 3 and window == 9 and groups == 1
    restriction: a 3x3 kernel, stride 2 and no groups
  linear:
    <<: *layer
    requires: out_channels <= 1024 and depth <= 16384
    restriction: at most 16,384 inputs and 1,024 outputs
  max_pool: {}
  avg_pool: {}
  mean: {}
  add: {}
  sub: {}
  relu: {}
  abs: {}
  concat: {}
  reshape: {}
  transpose: {}
  softmax: {}
