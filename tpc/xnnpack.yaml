schema_version: 1
name: xnnpack
description: XNNPACK with static 8-bit quantization. Its packing and scratch are not counted.
sources:
  quantization: >-
    pytorch/executorch, docs/source/backends/xnnpack/xnnpack-quantization.md. Its 4-bit kernels
    need activations that are quantized at run time, so they are left out
activations: {bits: [8], symmetric: false, signedness: signed}
operator_sets:
  - name: kernels
    ops: [conv, conv_transpose, linear]
    weights: {bits: [8], narrow_range: true}
  - name: movement
    ops: [reshape, transpose, slice, split, max_pool]
    output: preserve
fusing:
  - [[conv, conv_transpose, linear, add], [relu, relu6, clip]]
float_fallback: true
runtime:
  order: listed
  allocator: largest_first
