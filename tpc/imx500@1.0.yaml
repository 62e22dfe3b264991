schema_version: 1
name: imx500
revision: "1.0"
description: Sony IMX500 vision sensor, capabilities 1.0 (8-bit activations only).
confirm: >-
  imxconv-pt -i model.imx500.onnx -o converted --no-input-persistency --memory-report
sources:
  quantization: SonySemiconductorSolutions/aitrios-edge-mdt-tpc, edgemdt_tpc/data/imx500
  memory: Raspberry Pi AI Camera product brief
  storage: >-
    Estimates that cover the memory report of Sony's converter for MLPerf Tiny's ResNet-8
    (116,768 B of model memory at 8 bits, 156,672 B of runtime memory). Confirm with imxconv-pt.
activations: {bits: [8], power_of_two: true}
input_bits: [8]
operator_sets:
  - name: kernels
    ops: [conv, conv_transpose, linear]
    weights: {bits: [8, 4, 2], base: 8, channel_multiple: {8: 32, 4: 64, 2: 128}}
  - name: movement
    ops: [reshape, transpose, slice, split, pad, gather, max_pool, cast]
    output: float
  - name: selection
    ops: [compare, argmax, topk, nms]
    output: float
fusing:
  - - [conv, conv_transpose]
    - [relu, relu6, leaky_relu, clip, silu, hardswish, prelu, sigmoid, tanh]
  - - [linear]
    - [relu, relu6, leaky_relu, clip, silu, hardswish, sigmoid]
  - - [add, sub, mul, div]
    - [relu, relu6, leaky_relu, clip]
storage:
  integer_bias: false
  container_bytes: 32 KiB
  arena_bytes: 105 KiB
memory:
  shared: 8388480
