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
  scratch: ARM-software/CMSIS-NN 4ab83cc, Source/*/arm_*_get_buffer_sizes_*.c
  kernel_limits: >-
    tensorflow/tflite-micro 90b983c2b, tensorflow/lite/micro/kernels (*.cc), and the
    ARM-software/CMSIS-NN that it pins, 4ab83cc, Source (arm_*.c)
  file_types: tensorflow/tflite-micro 90b983c2b, each kernel's Prepare and Eval
  code: >-
    Links of that runtime by arm-none-eabi-gcc 12.2, with one operator at a time; docs/devices.md
    has the method
  timing: >-
    Each kernel's cycles are counted in an emulator, and each core's factor is fitted to timings
    in mlcommons/tiny_results and raws-labs/tigris-bench; docs/latency.md has the method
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
    weights: {bits: [8, 4], base: 8, narrow_range: true, granularity: tensor, uneven_outputs: true}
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
    ops: [elu]
    input_bits: [8]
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
          mean, sum, abs, rsqrt, elementwise, where, neg, pow, gelu, mish, softplus, erf]
    constants: *wide_constants
    forbidden: [{input: 8, output: 16}, {input: 16, output: 8}, {constant: 16, output: 8}]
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
  cmsis_nn: 1  # 0 in a build that has only the reference kernels
  dsp: 1  # 0 on a core without the DSP extension, such as a Cortex-M0+ or M3
  helium: 0  # 1 on a core with the M-profile vector extension, such as a Cortex-M55 or M85
core_constants:
  cortex-m0plus: {dsp: 0}
  cortex-m4: {dsp: 1}
  cortex-m7: {dsp: 1}
  cortex-m33: {dsp: 1}
runtime:
  confirmed_by: TensorFlow Lite Micro 90b983c2b
  format: tflite
  export: tflite
  mixes_widths: true
  float_statistics: true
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
  code: 53700 if helium else 58600 if dsp else 69700
  stack: 8192
  operator_code:
    ABS: 2500 if helium else 2500 if dsp else 2600
    ADD: 11200 if helium else 12700 if dsp else 12500
    ADD_N: 3000 if helium else 2800 if dsp else 3000
    ARG_MAX: 2500
    ARG_MIN: 2500
    ASSIGN_VARIABLE: 1900 if helium else 1800 if dsp else 1800
    AVERAGE_POOL_2D: 5900 if helium else 5300 if dsp else 4600
    BATCH_MATMUL: 13400 if helium else 14700 if dsp else 12400
    BATCH_TO_SPACE_ND: 2600
    BROADCAST_ARGS: 1900 if helium else 1800 if dsp else 1900
    BROADCAST_TO: 2700 if helium else 2600 if dsp else 2900
    CALL_ONCE: 900 if helium else 1000 if dsp else 900
    CAST: 2800 if helium else 2400 if dsp else 2800
    CEIL: 1500 if helium else 1600 if dsp else 1600
    CONCATENATION: 6200 if helium else 5900 if dsp else 6900
    CONV_2D: 24100 if helium else 30800 if dsp else 24900
    COS: 2900 if helium else 5800 if dsp else 5900
    CUMSUM: 3300 if helium else 3200 if dsp else 3300
    DEPTHWISE_CONV_2D: 24000 if helium else 21300 if dsp else 20200
    DEPTH_TO_SPACE: 3000 if helium else 3100 if dsp else 2900
    DEQUANTIZE: 1700 if helium else 1900 if dsp else 2000
    DIV: 8900 if helium else 8100 if dsp else 9200
    DYNAMIC_UPDATE_SLICE: 3600 if helium else 3500 if dsp else 3600
    ELU: 2800 if helium else 3200 if dsp else 3200
    EMBEDDING_LOOKUP: 3600 if helium else 3500 if dsp else 2500
    EQUAL: 9900 if helium else 8500 if dsp else 10500
    EXP: 2100 if helium else 2200 if dsp else 2300
    EXPAND_DIMS: 1900
    FILL: 2000 if helium else 1900 if dsp else 2000
    FLOOR: 800 if helium else 900 if dsp else 900
    FLOOR_DIV: 2700 if helium else 3000 if dsp else 3400
    FLOOR_MOD: 3300 if helium else 3000 if dsp else 3300
    FULLY_CONNECTED: 15000 if helium else 20100 if dsp else 14600
    GATHER: 3100 if helium else 3100 if dsp else 2900
    GATHER_ND: 2500 if helium else 2500 if dsp else 2300
    GREATER: 11600 if helium else 10100 if dsp else 12600
    GREATER_EQUAL: 8500 if helium else 7300 if dsp else 9000
    HARD_SWISH: 2300 if helium else 2200 if dsp else 2400
    IF: 2600 if helium else 2600 if dsp else 2500
    L2_NORMALIZATION: 3100 if helium else 3200 if dsp else 3400
    L2_POOL_2D: 4200 if helium else 4400 if dsp else 3300
    LEAKY_RELU: 2100 if helium else 2000 if dsp else 2100
    LESS: 8500 if helium else 7300 if dsp else 9000
    LESS_EQUAL: 8500 if helium else 7300 if dsp else 9000
    LOG: 1700 if helium else 2000 if dsp else 2000
    LOGICAL_AND: 1900 if helium else 1700 if dsp else 1900
    LOGICAL_NOT: 1200
    LOGICAL_OR: 1900 if helium else 1700 if dsp else 1900
    LOGISTIC: 6200 if helium else 5900 if dsp else 6400
    LOG_SOFTMAX: 6900 if helium else 6500 if dsp else 7200
    MAXIMUM: 8500 if helium else 7100 if dsp else 8300
    MAX_POOL_2D: 5300 if helium else 5400 if dsp else 5100
    MEAN: 6500 if helium else 6400 if dsp else 6100
    MINIMUM: 8500 if helium else 7100 if dsp else 8300
    MIRROR_PAD: 1700
    MUL: 11800 if helium else 11500 if dsp else 12200
    NEG: 700
    NOT_EQUAL: 9800 if helium else 8400 if dsp else 10500
    PACK: 2100 if helium else 2000 if dsp else 2000
    PAD: 5800 if helium else 5500 if dsp else 5800
    PADV2: 5800 if helium else 5500 if dsp else 5800
    PRELU: 4900 if helium else 4800 if dsp else 5500
    QUANTIZE: 3000 if helium else 3200 if dsp else 3400
    READ_VARIABLE: 1000 if helium else 900 if dsp else 900
    REDUCE_ALL: 3500 if helium else 3500 if dsp else 3600
    REDUCE_MAX: 3800 if helium else 3800 if dsp else 4100
    REDUCE_MIN: 3800 if helium else 3800 if dsp else 4100
    RELU: 1800 if helium else 1800 if dsp else 1700
    RELU6: 1600
    RESHAPE: 2200 if helium else 2200 if dsp else 1900
    RESIZE_BILINEAR: 4400 if helium else 4800 if dsp else 4900
    RESIZE_NEAREST_NEIGHBOR: 4000 if helium else 4200 if dsp else 4300
    REVERSE_V2: 6200 if helium else 5800 if dsp else 6000
    ROUND: 1500 if helium else 1700 if dsp else 1700
    RSQRT: 3500 if helium else 3800 if dsp else 3900
    SELECT_V2: 8100 if helium else 7300 if dsp else 8000
    SHAPE: 900
    SIN: 2900 if helium else 5800 if dsp else 5900
    SLICE: 4400 if helium else 4600 if dsp else 4800
    SOFTMAX: 10000 if helium else 9700 if dsp else 10800
    SPACE_TO_BATCH_ND: 2800 if helium else 2700 if dsp else 2900
    SPACE_TO_DEPTH: 3100 if helium else 3200 if dsp else 3000
    SPLIT: 2500 if helium else 2400 if dsp else 2600
    SPLIT_V: 2900 if helium else 2700 if dsp else 2900
    SQRT: 1300 if helium else 1500 if dsp else 1400
    SQUARE: 1200
    SQUARED_DIFFERENCE: 8600 if helium else 8000 if dsp else 9400
    SQUEEZE: 1700
    STRIDED_SLICE: 14100 if helium else 13900 if dsp else 15300
    SUB: 11100 if helium else 12700 if dsp else 11500
    SUM: 6600 if helium else 6600 if dsp else 6200
    SVDF: 11400 if helium else 14300 if dsp else 12900
    TANH: 6700 if helium else 6500 if dsp else 6900
    TRANSPOSE: 3900 if helium else 3400 if dsp else 3500
    TRANSPOSE_CONV: 15000 if helium else 16900 if dsp else 15700
    UNIDIRECTIONAL_SEQUENCE_LSTM: 20700 if helium else 20300 if dsp else 21000
    UNPACK: 1800 if helium else 1800 if dsp else 1700
    VAR_HANDLE: 1100
    WHILE: 2900 if helium else 3000 if dsp else 2900
    ZEROS_LIKE: 1100 if helium else 1200 if dsp else 1100
  other_operator_code: 24100 if helium else 30800 if dsp else 24900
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
        0 if helium or input_bits == 32 or depthwise else
        4 * window * in_channels if input_bits == 16 else
        0 if window == 1 and padding == 0 and dilation == 1 and groups == 1 else
        4 * round_up(window * in_channels, 4)
      - >-
        (496 * window if helium else 2 * window * in_channels)
        if depthwise and input_bits == 8 and in_channels == out_channels and dilation == 1 and batch == 1
        and (helium or weight_bits == 4 or dsp and not (kernel_width == 3 and window == 9 and padding <= 1))
        else 0
      # Helium has a kernel for a single row. A depthwise convolution of one channel is run as an
      # ordinary one, with a transposed copy of its kernel.
      - >-
        0 if not helium or input_bits == 32
        or depthwise and not (in_channels == 1 and out_channels > 1 and input_bits + weight_bits == 16) else
        8 * round_up(window * in_channels, 8) if input_bits == 16 else
        weights * depthwise + (
        0 if window == 1 and padding == 0 and dilation == 1 and groups == 1 else
        (kernel_width + padding) * in_channels
        if in_height * kernel_height * dilation_width * groups == 1 and stride_width * in_channels % 4 == 0
        and round_up(padding, stride_width) + round_up(overhang - padding, stride_width) <= out_width * stride_width
        else 4 * round_up(window * in_channels, 16))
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
        4 * round_up(window * in_channels, 16 if helium else 4) if stride <= 2 and in_channels > 16 else
        4 * ((in_width - 1) * stride_width + max(kernel_width, stride_height)) * out_channels
        * max(kernel_height, stride_height)
      - weights if input_bits == 8 and stride <= 2 and in_channels > 16 else 0
  linear:
    requires: (input_bits == 32) == (weight_bits == 32)
    restriction: a kernel that is float only if the input is
    parameters: *parameters
    bookkeeping: 24 + 80
    # Helium keeps the sum of each output's weights, unless it runs the layer as a convolution.
    tables: >-
      (2 * round_up(4 * scales, 16) if scales > 1 else 0)
      + (round_up(4 * out_channels, 16)
      if helium and input_bits == 8 and weight_bits == 8 and (output_rank <= 2 or depth % 4) else 0)
    scratch:
      - >-
        8 * out_channels
        if output_rank > 2 and input_bits == 8 and weight_bits == 8 and scales == 1 and depth % 4 == 0
        else 0
  matmul: &matmul
    parameters: weights * converted if input_bits == 16 else 0
    bookkeeping: 4 + 48 + 48 + 32
    # Transposed copies of the operands, kept for good.
    tables: >-
      (64 + round_up(left_elements * input_bits / 8, 16)) * left_transposed
      + (64 + round_up(right_elements * weight_bits / 8, 16)) * (1 - right_transposed)
    scratch: 4 * out_channels if helium and input_bits == 8 else 0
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
    tables: round_up(4 * (constant_elements // in_channels), 16) if helium and input_bits == 8 else 0
    scratch: [4 * (constant_elements // in_channels) * positions, 4 * output_elements if input_bits < 32 else 0]
  avg_pool:
    container: *pad_container
    bookkeeping: 40 + 48
    scratch: [padded_bytes, 4 * in_channels if dsp and not helium and input_bits < 32 else 0]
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
  # Export composes these. A file that has one as an operator of its own does not load.
  gelu: *composite
  mish: *composite
  softplus: *composite
  erf: *composite
  pow: *composite
  glu: *composite
  scatter: *composite
  reduce: *composite
  norm: *composite
  layer_norm: *composite
  rms_norm: *composite
  group_norm: *composite
  instance_norm: *composite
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
  # The runtime's own operators for audio. What they keep is bounded from their shapes.
  SignalWindow: &signal {bookkeeping: 96}
  SignalEnergy: *signal
  SignalFftAutoScale: *signal
  SignalFilterBankLog: *signal
  SignalFilterBankSquareRoot: *signal
  SignalPCAN: *signal
  SignalFilterBank: {bookkeeping: 128 + 8 * output_elements}
  SignalFilterBankSpectralSubtraction: {bookkeeping: 128 + 4 * output_elements}
  SignalFramer: {bookkeeping: 96 + 128 * positions + 4 * (input_elements + output_elements)}
  SignalStacker: {bookkeeping: 192 + 4 * output_elements}
  SignalDelay: {bookkeeping: 96 + positions * (128 + 4 * delay) + 4 * output_elements}
  SignalOverlapAdd: {bookkeeping: 96 + 32 * input_elements / in_channels + input_bytes}
  SignalRfft:
    bookkeeping: &twiddles 512 + 2.5 * out_channels * input_bits / 8
    scratch: out_channels * input_bits / 8
  SignalIrfft: {bookkeeping: *twiddles}
  # Operators that the runtime lacks, although it has others of their kind.
  TILE: &absent {requires: 0}
  SELECT: *absent
  GELU: *absent
  SCATTER_ND: *absent
  POW: *absent
  REDUCE_PROD: *absent
  REDUCE_ANY: *absent
  LOCAL_RESPONSE_NORMALIZATION: *absent
  RELU_N1_TO_1: *absent
  RELU_0_TO_1: *absent
  SIGN: *absent
  ATAN2: *absent
  RANK: *absent
  RANGE: *absent
  ONE_HOT: *absent
# Where a kernel fails. Most of these return OK, with wrong outputs. A `remedy` is how export writes
# the op instead; without one, the widths at which it fails are not offered.
kernel_limits:
  groups:
    operators: [CONV_2D]
    when: cmsis_nn and groups > 1 and (weight_bits == 4 or input_bits == 16)
    case: groups with 4-bit weights or 16-bit activations
    source: arm_convolve_s4.c, arm_convolve_s16.c
    avoidable: true
  groups_without_bias:
    operators: [CONV_2D]
    when: cmsis_nn and groups > 1 and input_bits == 8 and not has_bias
    case: groups without a bias
    source: arm_convolve_s8.c
    avoidable: true
  long_convolution:
    operators: [CONV_2D]
    when: >-
      cmsis_nn and input_bits == 8 and not (window == 1 and dilation == 1 and groups == 1)
      and max(max(in_width, in_height), max(in_channels, out_channels)) > 65535
    case: an 8-bit convolution with a side or channel count over 65,535
    source: arm_convolve_s8.c, arm_convolve_s4.c
  deep_convolution:
    operators: [CONV_2D]
    when: >-
      cmsis_nn and not helium and input_bits < 32 and out_width * out_height % 2
      and (input_bits == 16 or window > 1 or dilation > 1 or groups > 1)
      and window * depth > (262143 if dsp else 65535)
    case: so many weights for one output
    source: arm_convolve_s8.c, arm_convolve_s4.c, arm_convolve_s16.c, col_count
  odd_wide_convolution:
    operators: [CONV_2D]
    when: >-
      cmsis_nn and dsp and not helium and input_bits == 16 and bias_bits == 64 and out_channels % 2
      and out_width * out_height > 1 and window * depth > 512 and window * depth % 4
    case: >-
      16-bit activations with an odd number of outputs, each with over 512 weights that are no
      multiple of 4
    source: arm_nn_mat_mult_kernel_s16.c
  short_accumulator:
    operators: [CONV_2D]
    when: >-
      cmsis_nn and input_bits == 16 and largest_sum >= 2147483648
      and (bias_bits < 64 or not helium and out_width * out_height % 2)
    case: a 16-bit convolution whose sums need more than 32 bits
    source: arm_convolve_s16.c
    avoidable: true
  single_row:
    operators: [CONV_2D, DEPTHWISE_CONV_2D]
    when: >-
      cmsis_nn and helium and input_bits == 8 and weight_bits == 8 and overhang != 0
      and in_height * kernel_height * dilation_width * groups == 1 and (window > 1 or dilation > 1)
      and stride_width * in_channels % 4 == 0 and (out_channels > 1 or not depthwise)
      and (overhang < 0
      or round_up(padding, stride_width) + round_up(overhang - padding, stride_width) <= out_width * stride_width
      and ((overhang - padding - 1) % stride_width or overhang % 2 and overhang > 1 and stride_width > 1))
    case: a strided convolution of one row whose windows do not end where the row does
    source: arm_convolve_1_x_n_s8.c
    remedy: unpadded
  single_row_4_bits:
    operators: [CONV_2D]
    when: >-
      cmsis_nn and helium and weight_bits == 4 and overhang != 0
      and in_height * kernel_height * dilation_width * groups == 1 and (window > 1 or dilation > 1)
      and stride_width * in_channels % 4 == 0 and (in_channels % 2 or overhang < -1
      or round_up(padding, stride_width) + round_up(overhang - padding, stride_width) > out_width * stride_width)
    case: 4-bit weights on one row that is very short, is not read to its end, or has odd channels
    source: arm_convolve_1_x_n_s4.c
    remedy: unpadded
  odd_depthwise:
    operators: [DEPTHWISE_CONV_2D]
    when: >-
      cmsis_nn and weight_bits == 4 and in_channels % 2
      and (out_channels > in_channels or dilation > 1 or batch > 1)
    case: 4-bit weights on an odd number of channels, with a multiplier, a dilation or a batch
    source: arm_depthwise_conv_s4.c
    avoidable: true
  # The source is right, but GCC 12.2 turns the mask 0x0f0f into 0xffff.
  helium_depthwise:
    operators: [DEPTHWISE_CONV_2D]
    when: >-
      cmsis_nn and helium and weight_bits == 4
      and in_channels == out_channels and dilation == 1 and batch == 1
    case: a depthwise convolution with 4-bit weights
    source: arm_nn_depthwise_conv_nt_t_s4.c, lower_nibble_mask, as GCC 12.2 builds it
    avoidable: true
  long_depthwise:
    operators: [DEPTHWISE_CONV_2D]
    when: >-
      cmsis_nn and input_bits < 32
      and (max(in_width, in_height) > 32768 or max(out_channels, window) > 65535)
      and not (input_bits == 8 and dilation == 1 and batch == 1 and max(out_channels, window) <= 65535
      and (helium and in_channels == out_channels or weight_bits == 8 and (
      in_channels > 1 and out_channels % (4 * in_channels) == 0
      or in_channels == out_channels and window == 9 and kernel_width == 3)))
    case: a depthwise convolution with a side over 32,768
    source: arm_depthwise_conv_s8.c and its siblings, base_idx_x and base_idx_y
  depthwise_without_bias:
    operators: [DEPTHWISE_CONV_2D]
    when: >-
      cmsis_nn and helium and input_bits == 8 and not has_bias and in_channels > 124
      and in_channels == out_channels and dilation == 1 and batch == 1
    case: a depthwise convolution of over 124 channels without a bias
    source: arm_depthwise_conv_s8_opt.c, arm_depthwise_conv_s4_opt.c
    avoidable: true
  short_bias:
    operators: [DEPTHWISE_CONV_2D, TRANSPOSE_CONV]
    when: input_bits == 16 and bias_bits == 32
    case: 16-bit activations with a 32-bit bias
    source: depthwise_conv.cc, transpose_conv.cc
    avoidable: true
  short_dense_bias:
    operators: [FULLY_CONNECTED]
    when: cmsis_nn and input_bits == 16 and bias_bits == 32
    case: 16-bit activations with a 32-bit bias
    source: cmsis_nn/fully_connected.cc, EvalQuantizedInt16
    avoidable: true
  dense_scales:
    operators: [FULLY_CONNECTED]
    when: scales > 1 and (weight_bits == 4 or cmsis_nn and input_bits == 16)
    case: a scale for each output with 4-bit weights or 16-bit activations
    source: fully_connected.cc, Prepare
    avoidable: true
  # An assertion, which a build with NDEBUG lacks, wants its block of scratch to be the fifth or later.
  dense_rows:
    operators: [FULLY_CONNECTED]
    when: >-
      cmsis_nn and input_bits == 8 and weight_bits == 8 and scales == 1
      and output_rank > 2 and depth % 4 == 0 and earlier_scratch < 4
    case: one scale and an output of over two axes, this early in a file, unless built with NDEBUG
    source: cmsis_nn/fully_connected.cc, EvalQuantizedInt8
    avoidable: true
  kernel_zero_point:
    operators: [CONV_2D, DEPTHWISE_CONV_2D, TRANSPOSE_CONV, FULLY_CONNECTED]
    when: asymmetric_kernel
    case: a kernel with a zero point
    source: conv.cc and its siblings, fully_connected_common.cc
    avoidable: true
  transposed_padding:
    operators: [TRANSPOSE_CONV]
    when: >-
      cmsis_nn and input_bits == 8 and (stride > 2 or in_channels <= 16)
      and (padding_height % stride_height or padding_height > in_height * stride_height
      or out_height + padding_height < in_height * stride_height
      or out_height + padding_height > (in_height - 1) * stride_height + max(kernel_height, stride_height)
      or out_width + padding_width > (in_width - 1) * stride_width + max(kernel_width, stride_width))
    case: a transposed convolution whose padding at the top or bottom is no multiple of the stride
    source: arm_transpose_conv_s8.c
    remedy: unpadded
  transposed_scratch:
    operators: [TRANSPOSE_CONV]
    when: >-
      cmsis_nn and input_bits == 8 and (stride > 2 or in_channels <= 16)
      and stride_width > max(kernel_width, stride_height)
    case: a transposed convolution whose stride along a row exceeds its kernel and its other stride
    source: arm_transpose_conv_get_buffer_sizes_s8.c, which asks for too little
  long_transposed:
    operators: [TRANSPOSE_CONV]
    when: >-
      cmsis_nn and input_bits == 8 and stride <= 2 and in_channels > 16
      and max(max(out_width, out_height), max(out_channels, window * in_channels)) > 65535
    case: an 8-bit transposed convolution with a side over 65,535
    source: arm_transpose_conv_wrapper_s8.c, arm_convolve_s8.c
  transposed_activation:
    operators: [TRANSPOSE_CONV]
    when: cmsis_nn and input_bits < 32 and clamps
    case: a transposed convolution with a fused activation
    source: cmsis_nn/transpose_conv.cc, CalculateOpData
    remedy: clamp_apart
  transposed_without_bias:
    operators: [TRANSPOSE_CONV]
    when: cmsis_nn and input_bits == 16 and not has_bias
    case: 16-bit activations without a bias
    source: cmsis_nn/transpose_conv.cc, CalculateOpData
    avoidable: true
  transpose_axes:
    operators: [TRANSPOSE]
    when: rank > (4 if cmsis_nn and input_bits == 8 else 5)
    case: a transpose of so many axes
    source: cmsis_nn/transpose.cc, TransposeEvalInt8
    avoidable: true
  transpose_of_matrices:
    operators: [TRANSPOSE]
    when: >-
      cmsis_nn and input_bits == 8 and (rank == 2 or helium and rank == 4 and fixed_axes >= 2)
      and (fixed_axes == rank or in_channels > (9362 if helium else 65535)
      or (batch if rank == 2 else in_width) > 65535)
    case: a transpose of the last two axes that are very long, or one that moves no axis
    source: arm_transpose_s8.c, arm_transpose_s8_nhcw
    remedy: three_axes
  pad_axes:
    operators: [PAD, PADV2]
    when: rank > (4 if cmsis_nn and input_bits == 8 else 5)
    case: padding of so many axes
    source: cmsis_nn/pad.cc, PadEvalInt8
    avoidable: true
  extremum_axes:
    operators: [MAXIMUM, MINIMUM]
    when: cmsis_nn and output_rank > 4
    case: more than 4 axes
    source: cmsis_nn/maximum_minimum.cc, FillVariableShape
    avoidable: true
  extremum_of_rows:
    operators: [MAXIMUM, MINIMUM]
    when: cmsis_nn and input_bits == 8 and spreads_rows
    case: an operand that has one value for each row
    source: arm_maximum_s8.c, arm_minimum_s8.c
    remedy: merged_axes
  four_axes:
    operators: [STRIDED_SLICE, PRELU, L2_NORMALIZATION]
    when: rank > 4
    case: more than 4 axes
    source: strided_slice_common.cc, prelu.cc, l2norm.cc
  product_axes:
    operators: [BATCH_MATMUL]
    when: output_rank > (4 if cmsis_nn else 5)
    case: a product of so many axes
    source: batch_matmul.cc, Prepare
  unset_padding:
    operators: [SPACE_TO_BATCH_ND]
    when: input_bits == 8 and output_elements > input_elements
    case: padding, which it fills with whatever the arena held
    source: space_to_batch_nd.cc, output_offset
    avoidable: true
  narrow_state:
    operators: [SVDF]
    when: cmsis_nn and state_bits == 8
    case: an 8-bit state, which it lets wrap around
    source: cmsis_nn/svdf.cc, EvalIntegerSVDF
  forgotten_state:
    operators: [UNIDIRECTIONAL_SEQUENCE_LSTM]
    when: cmsis_nn and input_bits < 32 and output_elements == state_elements
    case: one step a call in integers, since it starts each call from a state of zeros
    source: cmsis_nn/unidirectional_sequence_lstm.cc, which passes no hidden_state
  scaled_integers:
    operators: [ADD, SUB, DIV]
    when: output_bits == 32 and has_scale
    case: 32-bit integers with a scale
    source: add_common.cc, sub_common.cc, div.cc
    avoidable: true
  many_parts:
    operators: [CONCATENATION]
    when: operands > 11
    case: more than 10 inputs
    source: concatenation.cc, kMaxInputNum
    avoidable: true
  unequal_parts:
    operators: [CONCATENATION, REDUCE_MAX, REDUCE_MIN]
    when: rescales
    case: inputs and an output that differ in scale or zero point
    source: concatenation.cc, reduce_common.cc
    avoidable: true
  computed_settings:
    operators: [PAD, PADV2, TRANSPOSE, STRIDED_SLICE, SPLIT, EXPAND_DIMS, BROADCAST_TO,
                RESIZE_BILINEAR, RESIZE_NEAREST_NEIGHBOR]
    when: computed_settings
    case: sizes or axes that are worked out as the model runs
    source: each kernel's Prepare
# Operators that are not listed, such as RESHAPE, move bytes of any type.
file_types:
  - operators: &weighted [CONV_2D, DEPTHWISE_CONV_2D, TRANSPOSE_CONV, FULLY_CONNECTED, BATCH_MATMUL,
                          UNIDIRECTIONAL_SEQUENCE_LSTM]
    inputs: [float32]
    kernels: [float32]
  - {operators: *weighted, inputs: [int8], kernels: [int8]}
  - operators: [CONV_2D, DEPTHWISE_CONV_2D, TRANSPOSE_CONV, FULLY_CONNECTED, UNIDIRECTIONAL_SEQUENCE_LSTM]
    inputs: [int16]
    kernels: [int8]
  - {operators: [CONV_2D, DEPTHWISE_CONV_2D, FULLY_CONNECTED], inputs: [int8], kernels: [int4]}
  - {operators: [PRELU], inputs: [float32], kernels: [float32]}
  - {operators: [PRELU], inputs: [int8, int16], kernels: [int8]}
  - {operators: [BATCH_MATMUL], inputs: [int16], kernels: [int16]}
  - operators: [CEIL, COS, EXP, FLOOR, FLOOR_DIV, FLOOR_MOD, L2_POOL_2D, LOG, NEG, ROUND, SIN, SQRT, SQUARE]
    inputs: [float32]
  - operators: [ADD_N, BATCH_TO_SPACE_ND, CUMSUM, DEPTH_TO_SPACE, ELU, EMBEDDING_LOOKUP, GATHER,
                GATHER_ND, HARD_SWISH, L2_NORMALIZATION, LOG_SOFTMAX, MIRROR_PAD, REDUCE_MAX,
                REDUCE_MIN, RESIZE_BILINEAR, RSQRT, SPACE_TO_BATCH_ND, SPACE_TO_DEPTH, SVDF]
    inputs: [float32, int8]
  - operators: [ABS, AVERAGE_POOL_2D, EXPAND_DIMS, LEAKY_RELU, LOGISTIC, MAX_POOL_2D, MEAN, RELU,
                RELU6, RESIZE_NEAREST_NEIGHBOR, SELECT_V2, SOFTMAX, SUM, TANH, TRANSPOSE]
    inputs: [float32, int8, int16]
  - {operators: [DIV, FILL], inputs: [float32, int8, int32]}
  - operators: [ADD, DYNAMIC_UPDATE_SLICE, MUL, PAD, PADV2, SPLIT, SPLIT_V, SQUARED_DIFFERENCE, SUB, UNPACK]
    inputs: [float32, int8, int16, int32]
  - {operators: [SLICE, STRIDED_SLICE], inputs: [float32, int8, int16, int32, bool]}
  - {operators: [MAXIMUM, MINIMUM, PACK], inputs: [float32, int8, int16, int32, int64]}
  - {operators: [CONCATENATION], inputs: [float32, int8, int16, int32, int64, bool]}
  - {operators: [REVERSE_V2], inputs: [float32, int8, uint8, int16, int32, int64, bool]}
  - {operators: [ZEROS_LIKE], inputs: [float32, int8, int32, int64]}
  - {operators: [LOGICAL_AND, LOGICAL_OR, LOGICAL_NOT, REDUCE_ALL], inputs: [bool]}
  - operators: [EQUAL, NOT_EQUAL, GREATER, GREATER_EQUAL, LESS, LESS_EQUAL]
    inputs: [float32, int8, int32, int64]
    outputs: [bool]
  - {operators: [EQUAL, NOT_EQUAL], inputs: [bool]}
  - {operators: [GREATER], inputs: [int16], outputs: [bool]}
  - {operators: [ARG_MAX, ARG_MIN], inputs: [float32, int8], outputs: [int32]}
  - {operators: [SOFTMAX], inputs: [int8], outputs: [int16]}
  - {operators: [EMBEDDING_LOOKUP], inputs: [int8], outputs: [float32]}
  - operators: [CAST]
    inputs: [float32, int8, int16, int32, uint32, bool]
    outputs: [float32, int8, int16, int32, uint32]
  - {operators: [DEQUANTIZE], inputs: [int8, uint8, int16], outputs: [float32]}
  - {operators: [QUANTIZE], inputs: [float32, int32], outputs: [int8, int16]}
  - {operators: [QUANTIZE], inputs: [int8, int16], outputs: [int8, int16, int32]}
  - {operators: [QUANTIZE], inputs: [int8], outputs: [uint8]}
  - {operators: [QUANTIZE], inputs: [uint8], outputs: [int8]}
# Cycles without wait states: a Cortex-M4's with the DSP extension, and a Cortex-M0+'s without.
timing:
  requires: cmsis_nn and not helium
  cores:
    cortex-m0plus: 1  # not fitted: no board's timings of these kernels are known
    cortex-m4: 1.25
    cortex-m7: 0.7
    cortex-m33: 1.09
  call_cycles: 400 if dsp else 500
  other_cycles: (100 if dsp else 300) * max(input_elements, output_elements) + 20 * macs  # a guess
  kernels:
    - name: float depthwise
      ops: [conv]
      when: input_bits == 32 and depthwise
      cycles: >-
        70 * macs * in_width / (in_width + padding) + 150 * output_elements if dsp else
        300 * macs * in_width / (in_width + padding) + 380 * output_elements
      flash_passes: positions
    - name: float convolution
      ops: [conv, conv_transpose]
      when: input_bits == 32
      cycles: >-
        27 * macs * in_width / (in_width + padding) + 190 * output_elements if dsp else
        240 * macs * in_width / (in_width + padding) + 630 * output_elements
      flash_passes: positions
    - name: 16-bit depthwise
      ops: [conv]
      when: depthwise and input_bits == 16
      cycles: >-
        25 * macs * in_width / (in_width + padding) + 200 * output_elements if dsp else
        45 * macs * in_width / (in_width + padding) + 360 * output_elements
      flash_passes: positions
    - name: 4-bit depthwise
      ops: [conv]
      when: >-
        depthwise and weight_bits == 4 and in_channels == out_channels and dilation == 1
        and batch == 1
      cycles: >-
        11 * macs + 69 * output_elements + 72 * positions * window if dsp else
        18 * macs + 170 * output_elements + 69 * positions * window
      flash_passes: positions
    - name: other 4-bit depthwise
      ops: [conv]
      when: depthwise and weight_bits == 4
      cycles: >-
        11 * macs * in_width / (in_width + padding) + 120 * output_elements
        + 120 * positions * window if dsp else
        26 * macs * in_width / (in_width + padding) + 280 * output_elements
        + 230 * positions * window
      flash_passes: positions
    - name: depthwise 3x3
      ops: [conv]
      when: >-
        depthwise and window == 9 and kernel_width == 3 and padding <= 1
        and in_channels == out_channels and dilation == 1 and batch == 1
      cycles: >-
        84 * output_elements + 11 * positions * window
        + 11 * positions * window * (in_channels % 4) if dsp else
        58 * macs * in_width / (in_width + padding)
      flash_passes: positions
    - name: depthwise of other sizes
      ops: [conv]
      when: depthwise and in_channels == out_channels and dilation == 1 and batch == 1
      cycles: >-
        7.7 * macs + 53 * output_elements + 71 * positions * window if dsp else
        310 * output_elements + 44 * macs * in_width / (in_width + padding)
      flash_passes: positions
    - name: depthwise with a multiplier of 4
      ops: [conv]
      when: depthwise and out_channels % (4 * in_channels) == 0 and dilation == 1 and batch == 1
      cycles: >-
        7.2 * macs * in_width / (in_width + padding) + 66 * output_elements if dsp else
        10 * macs * in_width / (in_width + padding) + 170 * output_elements
      flash_passes: positions
    - name: other depthwise
      ops: [conv]
      when: depthwise
      cycles: >-
        27 * macs * in_width / (in_width + padding) + 190 * output_elements if dsp else
        53 * macs * in_width / (in_width + padding) + 380 * output_elements
      flash_passes: positions
    - name: 16-bit convolution
      ops: [conv]
      when: input_bits == 16
      cycles: >-
        2.4 * macs + 78 * output_elements + 83 * positions * window
        + 4.2 * output_elements * max(0, window * depth - 512) if dsp else
        8.8 * macs + 160 * output_elements + 100 * positions * window
        + 20 * output_elements * max(0, window * depth - 512)
      flash_passes: max(1, positions / 2)
    - name: 4-bit 1x1
      ops: [conv]
      when: weight_bits == 4 and window == 1 and padding == 0 and dilation == 1 and groups == 1
      cycles: 3.4 * macs + 61 * output_elements if dsp else 11 * macs + 140 * output_elements
      flash_passes: out_height if stride > 1 else 1
    - name: 4-bit im2col
      ops: [conv]
      when: weight_bits == 4
      cycles: >-
        4.2 * macs + 57 * output_elements + 100 * positions * window if dsp else
        9.3 * macs + 150 * output_elements + 61 * positions * window + 12 * macs / out_channels
      flash_passes: max(1, positions / 2)
    - name: 1x1
      ops: [conv]
      when: window == 1 and padding == 0 and dilation == 1 and groups == 1
      cycles: >-
        1.7 * macs + 54 * output_elements + 5.5 * weights * out_height * (stride > 1) if dsp else
        7.9 * macs + 130 * output_elements + 6.3 * weights * out_height * (stride > 1)
      flash_passes: out_height if stride > 1 else 1
    - name: im2col
      ops: [conv]
      cycles: >-
        2 * macs + 67 * output_elements + 81 * positions * window
        + 4.3 * macs / out_channels if dsp else
        8.5 * macs + 140 * output_elements + 89 * positions * window + 15 * macs / out_channels
      flash_passes: max(1, positions / 2)
    - name: 16-bit transposed
      ops: [conv_transpose]
      when: input_bits == 16
      cycles: 150 * macs + 280 * output_elements if dsp else 200 * macs + 430 * output_elements
      flash_passes: in_width * in_height
    - name: transposed, as a convolution
      ops: [conv_transpose]
      when: stride <= 2 and in_channels > 16
      cycles: >-
        2.1 * output_elements * window * depth + 250 * positions * window if dsp else
        8.7 * output_elements * window * depth + 640 * positions * window
      flash_passes: max(1, positions / 2)
    - name: transposed
      ops: [conv_transpose]
      cycles: 3.9 * macs + 86 * output_elements if dsp else 12 * macs + 180 * output_elements
      flash_passes: in_width * in_height
    - name: float products
      ops: [linear, matmul, einsum, lstm, SVDF]
      when: input_bits == 32
      cycles: 21 * macs + 180 * output_elements if dsp else 250 * macs + 570 * output_elements
      flash_passes: macs / max(1, weights)
    - name: 16-bit dense
      ops: [linear, matmul, einsum, lstm, SVDF]
      when: input_bits == 16
      cycles: 3.3 * macs + 75 * output_elements if dsp else 76 * macs + 140 * output_elements
      flash_passes: macs / max(1, weights)
    - name: 4-bit dense
      ops: [linear]
      when: weight_bits == 4
      cycles: >-
        5.7 * macs + 76 * output_elements if dsp else
        8.1 * macs + 160 * output_elements + 19 * input_elements
      flash_passes: macs / max(1, weights)
    - name: dense, as a 1x1
      ops: [linear]
      when: output_rank > 2 and depth % 4 == 0
      cycles: >-
        1.3 * macs + 69 * output_elements + 6.8 * weights if dsp else
        7.3 * macs + 160 * output_elements + 7.7 * weights
    - name: dense
      ops: [linear, matmul, einsum, lstm, SVDF]
      cycles: >-
        2.2 * macs + 90 * output_elements + 2.5 * input_elements if dsp else
        7.4 * macs + 170 * output_elements + 12 * input_elements
      flash_passes: macs / max(1, weights)
    - name: global average, which export writes as a mean
      ops: [avg_pool]
      when: converted and not exported and out_width * out_height == 1
      cycles: &reduction (240 if dsp else 280) * input_elements
    - name: average pool
      ops: [avg_pool]
      cycles: >-
        8.3 * output_elements * window + 26 * output_elements + 38 * positions * window if dsp else
        13 * output_elements * window + 190 * output_elements
    - name: 16-bit max pool
      ops: [max_pool]
      when: input_bits == 16
      cycles: >-
        8.3 * output_elements * window + 13 * output_elements + 54 * positions * window if dsp else
        110 * output_elements * window + 95 * positions * window
    - name: max pool
      ops: [max_pool]
      cycles: >-
        8.1 * output_elements * window + 8.2 * output_elements + 42 * positions * window if dsp else
        60 * output_elements * window + 79 * positions * window
    - name: reductions
      ops: [mean, sum, reduce_max, reduce_min]
      cycles: *reduction
    - name: 16-bit softmax
      ops: [softmax]
      when: input_bits == 16
      cycles: (66 if dsp else 160) * output_elements
    - name: softmax
      ops: [softmax]
      cycles: (640 if dsp else 2600) * output_elements
    - name: 16-bit sigmoids
      ops: [sigmoid, tanh]
      when: input_bits == 16
      cycles: (21 if dsp else 32) * output_elements
    - name: sigmoids
      ops: [sigmoid, tanh, log_softmax, silu]
      cycles: (530 if dsp else 1800) * output_elements
    - name: add
      ops: [add]
      when: not broadcasts
      cycles: (100 if dsp else 360) * output_elements
    - name: other sums
      ops: [add, sub]
      cycles: (160 if dsp else 400) * output_elements
    - name: multiply
      ops: [mul]
      when: input_bits == 8 and not broadcasts
      cycles: (45 if dsp else 130) * output_elements
    - name: 16-bit multiply
      ops: [mul]
      when: input_bits == 16 and not broadcasts
      cycles: (40 if dsp else 210) * output_elements
    - name: hard swish
      ops: [hardswish]
      cycles: (140 if dsp else 230) * output_elements
    - name: from float
      ops: [quantize]
      when: input_bits == 32
      cycles: (53 if dsp else 520) * output_elements
    - name: to float
      ops: [dequantize]
      cycles: (120 if dsp else 490) * output_elements
    - name: rescaling
      ops: [mul, relu, leaky_relu, prelu, abs, quantize]
      cycles: (72 if dsp else 170) * output_elements
    - name: comparisons and tables
      ops: [relu6, elu, maximum, minimum]
      cycles: (13 if dsp else 15) * output_elements
    - name: nearest neighbour
      ops: [RESIZE_NEAREST_NEIGHBOR]
      cycles: 0.62 * output_bytes + 210 * positions if dsp else 1200 * positions
    - name: interpolation
      ops: [resize]
      cycles: (200 if dsp else 740) * output_elements
    - name: 8-bit pad
      ops: [pad]
      when: input_bits == 8
      cycles: >-
        0.6 * output_elements + 23 * positions if dsp else
        0.89 * output_elements + 37 * positions
    - name: copies by element
      ops: [pad, SLICE]
      cycles: (46 if dsp else 61) * output_elements
    - name: transpose
      ops: [transpose, rearrange]
      cycles: (9.2 if dsp else 12) * output_bytes
    - name: concatenation
      ops: [concat]
      cycles: 0.79 * output_bytes + 130 * positions if dsp else 1.3 * output_bytes + 370 * positions
    - name: copies by row
      ops: [slice, split, gather, embedding]
      cycles: (3.2 if dsp else 4.9) * output_bytes
      flash_passes: 0
    - name: reshape
      ops: [reshape]
      cycles: (0.81 if dsp else 1.4) * output_bytes
