schema_version: 1
name: tflm
description: TensorFlow Lite Micro with CMSIS-NN kernels, built by GCC for a Cortex-M4 or M7.
confirm: >-
  interpreter.AllocateTensors(); interpreter.arena_used_bytes();  // in the firmware
sources:
  quantization: >-
    tensorflow/tensorflow, lite/g3doc/performance/quantization_spec.md;
    ARM-software/CMSIS-NN, README.md
  runtime: >-
    tensorflow/tflite-micro 90b983c2b: micro_allocator.cc, micro_allocation_info.cc,
    greedy_memory_planner.cc and each kernel's Init and Prepare, with the sizes that
    arm-none-eabi-gcc gives their structures
  scratch: ARM-software/CMSIS-NN 99f736a6, Source/*/arm_*_get_buffer_sizes_*.c
  container: >-
    An estimate that covers MLPerf Tiny's four files with their tensor names, less the min/max
    statistics that older converters leave in
activations: &activations {bits: [16, 8], base: 8, symmetric: false, symmetric_bits: [16], signedness: signed}
input_bits: [16, 8]
operator_sets:
  - name: convolution
    ops: [conv]
    weights: {bits: [8, 4], base: 8, narrow_range: true}
    forbidden: &one_width
      - {input: 16, weight: 4}
      - {input: 8, output: 16}
      - {input: 16, output: 8}
  - name: fully connected
    ops: [linear]
    weights: {bits: [8, 4], base: 8, narrow_range: true, granularity: tensor}
    forbidden: *one_width
  - name: transposed convolution
    ops: [conv_transpose]
    weights: {bits: [8], narrow_range: true}
    forbidden: *one_width
  - name: other kernels
    ops: [matmul, einsum, embedding, lstm]
    weights: {bits: [8], narrow_range: true, granularity: tensor}
    forbidden: *one_width
  - name: interpolation
    ops: [resize]
    when: {mode: linear}
    input_bits: [8]
    output: preserve
  # Written as MEAN, which has a scale of its own. On its input's, an average keeps few steps.
  - name: global average
    ops: [avg_pool]
    global_pool: true
    forbidden: *one_width
  - name: movement
    ops: [reshape, transpose, slice, split, concat, pad, expand, gather, rearrange, resize, max_pool,
          avg_pool, maximum, minimum, reduce_max, reduce_min]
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
  - name: log-probabilities
    ops: [log_softmax]
    input_bits: [8]
    activations: {<<: *activations, fixed_range: [-15.9375, 0.0625]}
    forbidden: *one_width
  - name: 8-bit only
    ops: [hardswish, elu, norm, cumsum]
    input_bits: [8]
    forbidden: *one_width
  - name: arithmetic
    ops: [add, sub, mul, div, batch_norm, prelu, relu, relu6, clip, leaky_relu, silu, hardsigmoid,
          mean, sum, abs, rsqrt, elementwise, where]
    constants: *constants
    forbidden: *one_width
fusing:
  - - [conv, conv_transpose, linear, add, sub, mul, batch_norm]
    - [relu, relu6, clip]
storage:
  zero_point_bits: 64
  weight_alignment: 16
  activation_alignment: 16
  container_bytes: 512
  container_bytes_per_op: 896
constants:
  dsp: 1  # 0 on a core without the DSP extension, such as a Cortex-M0+ or M3
  helium: 0  # 1 on a core with the M-profile vector extension, such as a Cortex-M55 or M85
runtime:
  format: tflite
  export: tflite
  order: listed
  allocator: largest_first
  reshape_copies: true
  state_apart: true
  # Allocator and planner, the arrays of inputs and outputs, and room to align each group.
  bookkeeping: 128 + 32 + 40 + 8 * subgraphs + 12 * tensors + 32 * ops
  io_bookkeeping: 64
  scratch_bookkeeping: 4
  startup: 12 * (12 + scratch_buffers) + 4 * subgraphs + 24 * (tensors + scratch_buffers) + 40 * buffers + 32
  op_startup: 144 + operands * (60 if input_bits < 32 else 40) + 4 * scales * (1 + has_bias)
  scratch_startup: 12
  other_ops: missing
# An op's bookkeeping is its parsed options plus its kernel's data, the latter rounded up to 16.
ops:
  conv:
    requires: &not_hybrid (input_bits == 32) == (weight_bits == 32) and rank <= 4
    restriction: &restriction at most two spatial axes, and a kernel that is float only if the input is
    # Zero points, a bias's own scales and zero points, a bias of zeros, and 64-bit biases.
    # An exported file stores its vectors of zeros once.
    parameters: &parameters >-
      (4 if exported else 20) * scales
      + out_channels * (4 * (1 - has_bias) + 4 * (input_bits == 16)) * converted
    # A converter puts a PAD op in front where the padding is neither SAME nor VALID.
    container: &pad_container 896 if padded_bytes else 0
    bookkeeping: 28 + 64 + (128 if padded_bytes else 0)
    tables: 2 * round_up(4 * out_channels, 16) if input_bits < 32 else 0
    # Preparing a convolution loads its operands twice.
    startup: 144 + 120 * operands + 4 * scales * (2 + has_bias * (2 - depthwise))
    scratch:
      - padded_bytes
      - >-
        0 if input_bits == 32 or depthwise else
        4 * window * in_channels if input_bits == 16 else
        0 if window == 1 and padding == 0 and dilation == 1 and groups == 1 else
        4 * round_up(window * in_channels, 4)
      - >-
        2 * window * in_channels
        if depthwise and input_bits == 8 and in_channels == out_channels and dilation == 1
        and (weight_bits == 4 or dsp and not (kernel_width == 3 and window == 9 and padding <= 1))
        else 0
  conv_transpose:
    requires: *not_hybrid
    restriction: *restriction
    parameters: *parameters
    bookkeeping: 20 + 80 + 80  # the last for a block of scratch that may be requested empty
    startup: 144 + 120 * operands + 4 * scales * (2 + has_bias)
    tables: 2 * round_up(4 * out_channels, 16)
    scratch:
      - >-
        0 if input_bits == 32 else
        8 * output_elements if input_bits == 16 else
        4 * round_up(window * in_channels, 4) if stride <= 2 and in_channels > 16 else
        4 * ((in_width - 1) * stride + max(kernel_width, stride)) * out_channels
        * max(kernel_height, stride)
      - weights if input_bits == 8 and stride <= 2 and in_channels > 16 else 0
  linear:
    requires: (input_bits == 32) == (weight_bits == 32)
    restriction: a kernel that is float only if the input is
    parameters: *parameters
    bookkeeping: 24 + 80
    tables: 2 * round_up(4 * scales, 16) if scales > 1 else 0
    scratch:
      - >-
        8 * out_channels
        if rank > 2 and input_bits == 8 and weight_bits == 8 and scales == 1 and depth % 4 == 0
        else 0
  matmul: &matmul
    bookkeeping: 4 + 48 + 48 + 32
    # Transposed copies of the operands, kept for good.
    tables: >-
      (64 + round_up(left_elements * input_bits / 8, 16)) * left_transposed
      + (64 + round_up(right_elements * weight_bits / 8, 16)) * (1 - right_transposed)
  einsum: *matmul
  embedding: {bookkeeping: 16 + 32}
  lstm:
    bookkeeping: 16 + 912
    tables: 8 * round_up(8 * out_channels, 16)
    scratch:
      - &gate state_elements * (4 if input_bits == 32 else 2)
      - *gate
      - *gate
      - *gate
  SVDF:
    bookkeeping: 12 + 48
    scratch: [4 * (constant_elements // in_channels) * positions, 4 * output_elements if input_bits < 32 else 0]
  avg_pool:
    container: *pad_container
    bookkeeping: 40 + 48
    scratch: [padded_bytes, 4 * in_channels if dsp and input_bits < 32 else 0]
  L2_POOL_2D: {bookkeeping: 40 + 32}
  max_pool: {container: *pad_container, bookkeeping: 40 + 48, scratch: padded_bytes}
  mean: &mean
    bookkeeping: 4 + 48
    scratch: [4 * output_elements if input_bits < 32 else 0, 4 * rank, 4 * rank]
  sum: *mean
  reduce_max: &reduce {bookkeeping: 4 + 48, scratch: [4 * rank, 4 * rank]}
  reduce_min: *reduce
  REDUCE_ALL: *reduce
  add: &arithmetic
    parameters: constant_elements * converted if input_bits == 16 else 0
    bookkeeping: 8 + 64
  ADD_N: {bookkeeping: 48 if input_bits < 32 else 0, scratch: 4 * (operands - 1)}
  sub: *arithmetic
  mul: {<<: *arithmetic, bookkeeping: 4 + 48}
  div: {<<: *arithmetic, bookkeeping: 4 + 32}
  softmax: {bookkeeping: 4 + 64, tables: 2 * 1040 if input_bits == 16 else 0}
  log_softmax: {bookkeeping: 48 if input_bits < 32 else 0}
  sigmoid: {bookkeeping: 16}
  tanh: {bookkeeping: 16}
  relu: {bookkeeping: 32}
  relu6: {bookkeeping: 16}
  leaky_relu: {bookkeeping: 4 + 32}
  prelu: {bookkeeping: 32}
  elu: {bookkeeping: 256}
  hardswish: {bookkeeping: 32}
  # A converter writes each of these as two or three ops, with a tensor between them.
  silu: &composite {container: 2 * 896, bookkeeping: 320, scratch: output_bytes}
  hardsigmoid: *composite
  batch_norm: *composite
  clip: *composite
  abs: {bookkeeping: 32}
  rsqrt: {bookkeeping: 32}
  elementwise: {}
  SQUARED_DIFFERENCE: {bookkeeping: 112}
  SHAPE: {bookkeeping: 4}
  L2_NORMALIZATION: {bookkeeping: 4 + 16}
  cumsum: {bookkeeping: 4 + (48 if input_bits < 32 else 0)}
  compare: {bookkeeping: 32}
  where: {bookkeeping: 16}
  argmax: {bookkeeping: 4}
  cast: {bookkeeping: 8}
  quantize: {bookkeeping: 32}
  dequantize: {bookkeeping: 32}
  reshape: {bookkeeping: 36}
  EXPAND_DIMS: {}
  PACK: {bookkeeping: 8}
  concat: {bookkeeping: 8 + 48}
  split: {bookkeeping: 8}
  slice: {bookkeeping: 24 + 96}
  SLICE: {}
  pad: {bookkeeping: 64}
  MIRROR_PAD: {bookkeeping: 4 + 32, scratch: [4 * rank, 4 * rank]}
  gather: {bookkeeping: 8 + 32}
  rearrange: {bookkeeping: 4 + 32}
  resize: {bookkeeping: 4}
  transpose: {}
  expand: {}
  maximum: {}
  minimum: {}
  logical: {}
  neg: {}
  exp: {}
  log: {}
  sqrt: {}
  sin: {}
  cos: {}
  DYNAMIC_UPDATE_SLICE: {}
  IF: &control {bookkeeping: 8 + 16}
  WHILE: *control
  CALL_ONCE: *control
  VAR_HANDLE: {bookkeeping: 16 + 16 + 32 + 16}
  # Operators that the runtime lacks, although it has others of their kind.
  TILE: &absent {requires: 0}
  SELECT: *absent
  RELU_N1_TO_1: *absent
  RELU_0_TO_1: *absent
  SIGN: *absent
  ATAN2: *absent
  RANK: *absent
  RANGE: *absent
  ONE_HOT: *absent
