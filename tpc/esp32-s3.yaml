schema_version: 1
name: esp32-s3
description: Espressif ESP32-S3 with ESP-DL, in its internal SRAM. Latency is at peak throughput.
sources:
  quantization: >-
    espressif/esp-dl, operator_support_state.md and quantization-specification.rst;
    espressif/esp-ppq, EspdlQuantizer.py
  memory: zephyrproject-rtos/zephyr, soc-esp32s3-features.rst
  speed: espressif/esp-dl (7.5 GMAC/s at 240 MHz)
activations: {bits: [16, 8], base: 8, power_of_two: true, signedness: signed}
input_bits: [16, 8]
operator_sets:
  - name: kernels
    ops: [conv, conv_transpose, linear, matmul, lstm, gru]
    weights: {bits: [16, 8], base: 8, power_of_two: true, granularity: tensor}
    forbidden: [{input: 8, weight: 16}, {input: 16, weight: 8}, {input: 8, output: 16}, {input: 16, output: 8}]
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
    requires: groups == 1 or depthwise
    restriction: one group, or one per channel
    parameters: &wide_bias 4 * out_channels * has_bias if input_bits == 16 else 0
  linear: {parameters: *wide_bias}
memory:
  ram: 512 KiB
speed:
  clock_mhz: 240
  macs_per_cycle: {8: {8: 31.25}}
