schema_version: 1
name: qnnpack
description: PyTorch's QNNPACK backend. Its packing and scratch are not counted.
sources:
  all: pytorch/pytorch, torch/ao/quantization/qconfig.py and backend_config/qnnpack.py
activations: {bits: [8], symmetric: false, signedness: unsigned}
operator_sets:
  - name: kernels
    ops: [conv, conv_transpose, linear]
    weights: {bits: [8], granularity: tensor}
  - name: movement
    ops: [reshape, transpose, slice, split, max_pool]
    output: preserve
fusing:
  - [[conv, conv_transpose, linear, add], [relu]]
float_fallback: true
storage:
  integer_bias: false
runtime:
  order: listed
  allocator: largest_first
