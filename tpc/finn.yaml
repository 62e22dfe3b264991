schema_version: 1
name: finn
description: AMD FINN dataflow on an FPGA. Activations stream there, so their arena is only a guide.
sources:
  all: Xilinx/finn, docs/finn/faq.rst, docs/finn/internals.rst and src/finn/transformation/qonnx
  signs: >-
    Xilinx/finn, qonnx_activation_handlers.py: a Quant after a Relu must be unsigned, and any other
    signed, although the newest source also takes an unsigned one there
activations: &activations {bits: [8, 4, 3, 2], base: 8, signedness: signed}
operator_sets:
  - name: rectifier
    ops: [relu]
    activations: {<<: *activations, signedness: unsigned}
  - name: kernels
    ops: [conv, conv_transpose, linear, matmul]
    weights: {bits: [8, 4, 3, 2], base: 8}
  - name: movement
    ops: [reshape, transpose, slice, split, pad, max_pool]
    output: preserve
fusing:
  - [[conv, conv_transpose, linear, matmul, add, batch_norm], [relu, relu6, clip]]
storage:
  integer_bias: false
ops:
  # An activation is one threshold per step and channel, counted at 32 bits.
  conv: &thresholds {parameters: "4 * out_channels * max(0, output_levels - 1)"}
  conv_transpose: *thresholds
  linear: *thresholds
  matmul: *thresholds
