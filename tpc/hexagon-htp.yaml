schema_version: 1
name: hexagon-htp
description: Qualcomm Hexagon HTP. It spills from VTCM to DRAM, so no memory limit is set.
sources:
  quantization: pytorch/executorch, backends/qualcomm/quantizer/qconfig.py
  fusing and scale sharing: qualcomm/aimet, htp_quantsim_config_v75.json
activations: {bits: [16, 8], base: 8, symmetric: false, signedness: unsigned}
operator_sets:
  - name: convolution
    ops: [conv]
    depthwise: false
    weights: {bits: [8, 4], base: 8, narrow_range: true}
  - name: other convolutions
    ops: [conv, conv_transpose]
    weights: {bits: [8], narrow_range: true}
  - name: fully connected
    ops: [linear]
    weights: {bits: [8, 4], base: 8, narrow_range: true, granularity: tensor}
  - name: other kernels
    ops: [matmul, embedding]
    weights: {bits: [8], narrow_range: true, granularity: tensor}
  - name: movement
    ops: [reshape, transpose, slice, split, pad, expand, gather, max_pool, avg_pool, concat]
    output: preserve
fusing:
  - [[conv, conv_transpose], [relu, relu6, clip, prelu, hardswish]]
  - [[linear, add], [relu]]
runtime:
  order: listed
  allocator: largest_first
