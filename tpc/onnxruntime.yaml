schema_version: 1
name: onnxruntime
description: ONNX Runtime's integer kernels on a CPU.
sources:
  quantization: >-
    microsoft/onnxruntime, qdq_selector_action_transformer.cc and quantization/quantize.py
  container: An allowance for the names and the Q/DQ nodes around each op
activations: {bits: [8], symmetric: false, signedness: unsigned}
operator_sets:
  - name: kernels
    ops: [conv, conv_transpose, linear, matmul, embedding]
    weights: {bits: [8]}
  - name: movement
    ops: [reshape, transpose, slice, split, gather, max_pool]
    output: preserve
fusing:
  - [[conv, conv_transpose, linear, add], [relu, relu6, clip]]
float_fallback: true
storage:
  container_bytes: 1 KiB
  container_bytes_per_op: 384
runtime:
  order: listed
  allocator: largest_first
ops:
  # Zero points of the kernel, and the bias's scales and zero points.
  conv: &weighted {parameters: 9 * scales, container: 384}
  conv_transpose: *weighted
  linear: *weighted
  # An exporter surrounds these with slices, reshapes and a first state.
  lstm: &recurrent {container: 1024 + 4 * state_elements}
  gru: *recurrent
  rnn: *recurrent
