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
    Estimates that cover the memory reports of imx500-converter 3.19 without input persistency.
    The converter chooses each tensor's layout itself; docs/imx500.md has the comparison
activations: {bits: [8], power_of_two: true}
input_bits: [8]
operator_sets:
  - name: kernels
    ops: [conv, conv_transpose, linear]
    weights: {bits: [8, 4, 2], base: 8}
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
  # Channels come in blocks of 32. Inputs, outputs and pictures of a few channels are held by rows
  # instead, the first two with a header.
  activation_elements: >-
    (elements // innermost * round_up(innermost, 32) if channels < 8 or at_edge else
    elements // channels * round_up(channels, 32)) + 4096 * at_edge
  arena_bytes: 1536
runtime:
  export: imx500
  confirmed_by: imx500-converter 3.19.2
  order: listed
ops:
  conv: &conv
    requires: rank == 4
    restriction: two spatial axes
    # A strided convolution of few channels becomes one of stride 1 over the stacked phases.
    stored_weights: >-
      weights if out_channels < 32 else round_up(out_channels, 32) * (
      max(round_up(window, 16), (kernel_width + 1) * (kernel_height + 1)) if depthwise else
      round_up(depth, 32) * window if depth >= 32 else
      round_up(depth * stride * stride, 32)
      * round_up(kernel_width, stride) * round_up(kernel_height, stride) / stride / stride)
    parameters: 2 * out_channels
    # Few channels in or out take changes of layout, and padding that no width shrinks. Few in
    # also pad the window to tiles of 3 x 3.
    container: >-
      (1800 if in_channels < 32 else 0) + (0 if out_channels >= 32 else
      32 * max(16, (kernel_width + 1) * (kernel_height + 1)) - weights / stride if depthwise else
      max(32 * round_up(depth, 32) * window / stride - weights / stride,
      32 * round_up(depth * stride * stride, 32) * round_up(kernel_width, stride)
      * round_up(kernel_height, stride) / stride / stride - weights))
      + (0 if in_channels >= 32 or depthwise or window == 1 or stride > 1 else
      round_up(out_channels, 32) * 32 * (round_up(kernel_width, 3) * round_up(kernel_height, 3) - window))
    # With such changes of layout at stride 1, even the smallest pictures take some 68 KiB in all.
    scratch: >-
      0 if in_channels >= 32 or window == 1 else max(
      input_bytes / 4 if in_channels < 8 else 1.6 * input_bytes / in_channels * 32,
      69632 - input_bytes - output_bytes if stride == 1 else 0)
  conv_transpose:
    <<: *conv
    requires: rank == 4 and padding == 0
    restriction: two spatial axes and no padding
    container: 2048 if in_channels < 32 or out_channels < 32 else 256
    stored_weights: round_up(out_channels, 32) * round_up(in_channels, 32) * window
  max_pool: &pool
    requires: rank == 4
    restriction: two spatial axes
    scratch: input_bytes / in_channels * 32 if in_channels < 8 else 0
  avg_pool: {<<: *pool, container: 1024 if positions > 1 else 0}
  linear:
    stored_weights: round_up(out_channels, 32) * round_up(depth, 32)
    parameters: 2 * out_channels
  transpose:
    scratch: input_bytes / in_channels * 32 if in_channels < 8 else input_bytes
  log_softmax: &absent {requires: 0}
  prelu: *absent
  elu: *absent
memory:
  shared: 8388480
