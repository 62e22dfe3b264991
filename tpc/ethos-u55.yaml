schema_version: 1
name: ethos-u55
description: Arm Ethos-U55 with 128 MACs per cycle, compiled by Vela for performance, SRAM shared.
confirm: >-
  vela model.tflite --accelerator-config ethos-u55-128 --config Arm/vela.ini
  --system-config Ethos_U55_High_End_Embedded --memory-mode Shared_Sram --optimise Performance
sources:
  quantization: ethos-u-vela 5.2.0, tflite_supported_operators.py
  storage: >-
    ethos-u-vela 5.2.0, weight_compressor.py and architecture_features.py. The compression margin
    and the sizes of commands are estimates that cover the files which Vela writes
  speed: >-
    ethos-u-vela 5.2.0, vela.ini (Ethos_U55_High_End_Embedded); the cycle formulas simplify
    npu_performance.py
  runtime: An allowance for TensorFlow Lite Micro's bookkeeping of the one op that Vela leaves
activations: &activations {bits: [16, 8], base: 8, symmetric: false, symmetric_bits: [16], signedness: signed}
input_bits: [16, 8]
operator_sets:
  - name: convolution
    ops: [conv, conv_transpose]
    # Narrow values are stored as int8. Vela's compression turns them into less flash.
    weights: {bits: &coded [8, 6, 5, 4, 3, 2], base: 8, narrow_range: true}
    forbidden: &one_width [{input: 8, output: 16}, {input: 16, output: 8}]
  - name: fully connected
    ops: [linear, matmul]
    weights: {bits: *coded, base: 8, narrow_range: true, granularity: tensor, uneven_outputs: true}
    forbidden: *one_width
  # Written as MEAN, which has a scale of its own. On its input's, an average keeps few steps.
  - name: global average
    ops: [avg_pool]
    global_pool: true
    forbidden: *one_width
  - name: movement
    ops: [reshape, transpose, slice, split, concat, pad, resize, max_pool, avg_pool, maximum, minimum]
    output: preserve
    constants: &constants {bits: [8], symmetric: false, granularity: tensor}
  - name: probabilities
    ops: [softmax, sigmoid]
    activations: {<<: *activations, fixed_range: [0, 1]}
    forbidden: *one_width
  - name: tanh
    ops: [tanh]
    activations: {<<: *activations, fixed_range: [-1, 1]}
    forbidden: *one_width
  - name: slopes
    ops: [prelu]
    constants: *constants
    forbidden: *one_width
  # Written as a depthwise convolution, whose scales and biases hold any gain and offset.
  - name: gains
    ops: [batch_norm]
    constants: &wide_constants {<<: *constants, bits: [16, 8], base: 8, symmetric_bits: [16]}
    forbidden: *one_width
  - name: arithmetic
    ops: [add, sub, mul, div, relu, relu6, clip, leaky_relu, silu, hardswish, hardsigmoid,
          mean, abs, exp, rsqrt]
    constants: *wide_constants
    forbidden: [{input: 8, output: 16}, {input: 16, output: 8}, {constant: 16, output: 8}]
fusing:
  - - [conv, conv_transpose, linear, add, sub, mul, batch_norm]
    - [relu, relu6, clip]
storage:
  bias_bits: 40
  scale_bits: 0
  zero_point_bits: 0
  value_bits: {6: 8, 5: 8, 4: 8, 3: 8, 2: 8}
  compression: rice
  compression_margin: 1.05
  # Inside the model, channels come in bricks of 16.
  activation_elements: elements if at_edge else elements // channels * round_up(channels, 16)
  weight_alignment: 16
  activation_alignment: 16
  container_bytes: 1280
  container_bytes_per_op: 160
constants:
  setup_cycles: 600  # to fill and drain the pipeline
  any_resize: 0
runtime:
  confirmed_by: Vela 5.2.0
  export: tflite
  mixes_widths: true
  order: depth_first
  ram_outside_arena: 2 KiB
  other_ops: missing
  code: 67500  # measured: TFLite Micro with its Ethos-U operator and Arm's driver
  stack: 8192  # an estimate
speed:
  clock_mhz: 500
  macs_per_cycle: {8: {8: 128, 16: 64}}
  elements_per_cycle: 1
  ram_bandwidth: 4 GB
  flash_bandwidth: 0.5 GB
file_types:
  - {inputs: [int8, uint8, int16, int32], outputs: [int8, uint8, int16, int32, int64], kernels: [int4, int8, uint8]}
ops:
  conv: &conv
    requires: >-
      input_bits <= 16 and rank <= 4 and kernel_height * dilation <= 64 and window <= 4096
      and (stride <= 3 or not (depthwise or padding))
    restriction: >-
      integers, at most two spatial axes, a kernel up to 64 high, and a stride up to 3 if it is
      depthwise or padded
    # What the NPU lacks is done in pieces: a stride over 3 and several kernels for each depthwise
    # channel by the position, and groups one by one.
    container: >-
      (22 * positions + 64 if stride > 3 else 0)
      + (56 * positions + 192 * in_channels if depthwise and 1 < in_channels and in_channels < out_channels else
      224 * groups if groups > 1 and not depthwise else 0)
    scratch: output_bytes if depthwise and 1 < in_channels and in_channels < out_channels else 0
    # Blocks of 8 outputs, by either 8 inputs x 4 taps or 32 inputs x 1 tap.
    stored_weights: >-
      round_up(out_channels, 8) * (round_up(window, 4) if depthwise else
      min(round_up(depth, 8) * round_up(window, 4), round_up(depth, 32) * window))
    # A channel's bias and scale take 10 bytes together.
    parameters: &scales round_up(10 * out_channels, 16) - round_up(5 * has_bias * out_channels, 16)
    prefetch: kernel_bytes + round_up(10 * out_channels, 16) + 64
    cycles: >-
      setup_cycles + max(16, positions // out_width * round_up(out_width, 2))
      * round_up(out_channels, 8) / macs_per_cycle * (8 * round_up(window, 4) if depthwise else
      min(round_up(depth, 8) * round_up(window, 4), round_up(depth, 32) * window))
  conv_transpose:
    <<: *conv
    requires: input_bits <= 16 and rank <= 4 and stride <= 2
    restriction: integers, at most two spatial axes, and a stride of 1 or 2
  linear: &linear
    requires: input_bits <= 16 and kernel_bytes > 0
    restriction: integers and a constant kernel
    stored_weights: round_up(out_channels, 8) * round_up(depth, 32)
    parameters: *scales
    # A single row reads its weights straight from flash.
    prefetch: kernel_bytes + round_up(10 * out_channels, 16) + 64 if positions > 1 else 0
    cycles: >-
      setup_cycles / 2
      + max(16, positions) * round_up(out_channels, 8) * round_up(depth, 32) / macs_per_cycle
  matmul: *linear
  max_pool: &pool
    requires: input_bits <= 16 and (stride <= 3 or padding == 0 or padded_bytes > 0)
    restriction: integers, and with SAME padding a stride up to 3
    container: 22 * positions + 64 if stride > 3 and positions > 1 else 0
    cycles: setup_cycles + input_elements // in_channels * round_up(in_channels, 8) * 64 / macs_per_cycle
  avg_pool:
    <<: *pool
    requires: >-
      input_bits <= 16 and kernel_width <= 4096
      and (padding == 0 or padded_bytes > 0 or max(kernel_width, kernel_height) <= 8 and stride <= 3)
    restriction: integers, and a window up to 4,096 wide; with SAME padding, up to 8 x 8 with a stride up to 3
  # A depthwise convolution into 32 bits, then a multiplication.
  mean:
    <<: *pool
    requires: >-
      input_bits <= 16 and in_width <= 4096
      and (rank < 4 or out_channels > 1 or in_channels == 1 or in_width == 1
      or input_elements == in_width * in_channels)
    restriction: integers, a width up to 4,096, and no mean over a picture's channels
    parameters: round_up(10 * out_channels, 16) + round_up(input_elements / 4, 16) + 64
    container: 256
    scratch: 8 * round_up(output_elements, 16)
    prefetch: round_up(10 * out_channels, 16) + round_up(input_elements / 4, 16) + 64
  add: &add {requires: &integer input_bits <= 16, cycles: output_elements * 192 / macs_per_cycle}
  sub: *add
  mul: &pointwise {requires: *integer, cycles: output_elements * 96 / macs_per_cycle}
  # Some thirty ops on 32-bit values, with tables, and a constant of 32 bits for each element.
  softmax:
    requires: *integer
    container: (3600 if input_bits == 8 else 7200) + 4 * input_elements
    scratch: 8 * positions * round_up(out_channels, 16) + 320 * positions
    cycles: 1200 + 8 * output_elements
  sigmoid: &table {<<: *pointwise, container: 256 if input_bits == 8 else 2048}
  tanh: *table
  hardswish: *table
  HARD_SWISH: {<<: *table, requires: input_bits == 8, restriction: 8-bit integers}
  leaky_relu: {<<: *table, scratch: 2 * output_bytes if input_bits > 8 else 0}
  exp: *table
  rsqrt: *table
  DIV: {requires: 0}
  div: *pointwise  # by a constant, which is written as a product
  prelu: &several {<<: *add, container: 512, scratch: 2 * output_bytes}
  silu: *several
  hardsigmoid: *several
  batch_norm: *several
  RESIZE_NEAREST_NEIGHBOR: &resize {<<: *pointwise, container: 512, scratch: output_bytes / 4}
  RESIZE_BILINEAR: {<<: *resize, container: 1024 + 56 * out_channels}  # four depthwise convolutions
  resize:
    <<: *resize
    requires: >-
      input_bits <= 16 and (any_resize or positions == 1 or input_elements == in_channels
      or (height_magnification == magnification or out_height == 1)
      and (magnification == 1 or magnification == 2
      or (magnification == 4 or magnification == 8) and not interpolates_centres))
    restriction: >-
      integers, and one factor of 2, 4 or 8 for both sides; only 2 if it is bilinear without
      aligned corners
  relu: *pointwise
  relu6: *pointwise
  clip: *pointwise
  abs: *pointwise
  maximum: *pointwise
  minimum: *pointwise
  quantize: *pointwise
  # Its inputs are written straight into its output, which therefore exists from the first on.
  concat: {<<: *pointwise, container: 96 * operands, gathering: output_bytes}
  pad: {<<: *pointwise, container: 512, parameters: "max(0, output_bytes - input_bytes)"}
  slice: *pointwise
  split: *pointwise
  transpose: {<<: *pointwise, container: 24 * (in_channels + in_width)}  # done in slices
  reshape: {}
  argmax: *several
