schema_version: 1
name: esp32-s3
description: >-
  Espressif ESP32-S3 with ESP-DL, in its internal SRAM and with param_copy off. It has the most
  flash that it can map; pass --flash for yours. Latency is at peak throughput.
sources:
  quantization: >-
    espressif/esp-dl, operator_support_state.md and quantization-specification.rst;
    espressif/esp-ppq, EspdlQuantizer.py
  ops: espressif/esp-dl 0cebadf4, operator_support_state.md; dl_module_insert_zeros.hpp
  memory: >-
    espressif/esp-idf, components/esp_system/ld/esp32s3/memory.ld.in (dram0_0_seg and drom0_0_seg)
  speed: espressif/esp-dl (7.5 GMAC/s at 240 MHz)
activations: {bits: [16, 8], base: 8, power_of_two: true, signedness: signed}
input_bits: [16, 8]
operator_sets:
  - name: kernels
    ops: [conv, linear, matmul]
    weights: &weights {bits: [16, 8], base: 8, power_of_two: true, granularity: tensor}
    forbidden: [{input: 8, weight: 16}, {input: 8, output: 16}, {input: 16, output: 8}]
  - name: kernels without W8A16
    ops: [conv_transpose, lstm, gru]
    weights: *weights
    forbidden: [{input: 8, weight: 16}, {input: 16, weight: 8}, {input: 8, output: 16}, {input: 16, output: 8}]
  - name: resizing
    ops: [resize]
    input_bits: [8]
    forbidden: [{input: 8, output: 16}]
  - name: movement
    ops: [reshape, transpose, slice, split, pad, gather, max_pool]
    output: preserve
fusing:
  - [[conv, conv_transpose, linear], [relu, relu6, clip]]
rounding: half_up
storage:
  weight_alignment: 16
  activation_alignment: 16
runtime:
  order: listed
  allocator: largest_first
ops:
  conv:
    requires: rank <= 4 and (groups == 1 or depthwise)
    restriction: &groups at most two spatial axes, and one group or one per channel
    parameters: &wide_bias 4 * out_channels * has_bias if input_bits == 16 else 0
  # Runs as a convolution of stride 1 over a copy of the input with zeros between its pixels.
  conv_transpose:
    requires: rank <= 4 and (groups == 1 or groups == in_channels)
    restriction: *groups
    parameters: *wide_bias
    # With the most output padding that the stride allows.
    scratch: input_bytes * stride_width * stride_height if stride > 1 else 0
    cycles: macs * out_width * out_height / (in_width * in_height) / macs_per_cycle
  linear: {parameters: *wide_bias}
  max_pool: &pool
    requires: rank <= 4 and dilation == 1
    restriction: at most two spatial axes, and no dilation
  avg_pool: *pool
  matmul: &four_axes {requires: rank <= 4, restriction: at most 4 axes}
  add: *four_axes
  sub: *four_axes
  mul: *four_axes
  div: *four_axes
  pow: *four_axes
  mean: *four_axes
  sum: *four_axes
  reduce: *four_axes
  reduce_max: *four_axes
  reduce_min: *four_axes
  resize: *four_axes
  # Their results are floats, held here beside the plan's own.
  softmax: &float_result {scratch: 4 * output_elements}
  log_softmax: *float_result
  # Kinds of op of which ESP-DL has none.
  rnn: &absent {requires: 0}
  einsum: *absent
  gelu: *absent
  mish: *absent
  softplus: *absent
  erf: *absent
  sin: *absent
  cos: *absent
  abs: *absent
  maximum: *absent
  minimum: *absent
  where: *absent
  logical: *absent
  group_norm: *absent
  instance_norm: *absent
  cumsum: *absent
  argmax: *absent
  topk: *absent
  nonzero: *absent
  nms: *absent
  subgraph: *absent
memory:
  flash: 33554400  # 32 MiB, less the image's header
  external_flash: true
  ram: 341760  # of 512 KiB; the rest is caches, code, and the bootloader's
speed:
  clock_mhz: 240
  macs_per_cycle: {8: {8: 31.25}}
