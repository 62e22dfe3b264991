schema_version: 1
extends: tflm
name: tflm-host
description: TensorFlow Lite Micro's reference kernels on x86-64, as in the tflite-micro package.
confirm: >-
  python -c "from tflite_micro.python.tflite_micro import runtime;
  runtime.Interpreter.from_file('model.tflite').print_allocations()"
sources:
  runtime: >-
    tensorflow/tflite-micro 90b983c2b: micro_allocator.cc, micro_allocation_info.cc,
    greedy_memory_planner.cc and each kernel's Init and Prepare, with the sizes that GCC gives
    their structures on x86-64
  scratch: tensorflow/tflite-micro 90b983c2b, tensorflow/lite/micro/kernels
constants: {cmsis_nn: 0}
runtime:
  code: 0  # a host has no flash to reserve it from
  stack: 0
  # The package uses the recording allocator, which is the larger one, and is built with
  # support for compressed tensors, which lengthens some structures.
  bookkeeping: 456 + 32 + 40 + 24 * subgraphs + 24 * tensors + 64 * ops
  io_bookkeeping: 104
  scratch_bookkeeping: 8
  startup: 16 * (12 + scratch_buffers) + 8 * subgraphs + 32 * (tensors + scratch_buffers) + 40 * buffers + 32
  op_startup: 192 + operands * (96 if input_bits < 32 else 64) + 4 * scales * (1 + has_bias)
  scratch_startup: 16
ops:
  conv:
    bookkeeping: 28 + 80 + (176 if padded_bytes else 0)
    tables: 2 * round_up(4 * out_channels, 16)
    startup: &twice 192 + (2 * operands - 1) * (96 if input_bits < 32 else 64) + 4 * scales * (2 + has_bias)
    # Reference kernels unpack a 4-bit filter whole.
    scratch: [padded_bytes, &unpacked weights if weight_bits == 4 else 0]
  conv_transpose:
    bookkeeping: 20 + 96
    startup: *twice
    scratch: ["0 if input_bits == 32 else output_elements * input_bits / 2"]
  # Its options are aligned to 8, and most others to 4.
  linear: {bookkeeping: 4 + 32 + 80, scratch: [*unpacked]}
  matmul: &matmul {bookkeeping: 4 + 32 + 32 + (32 if input_bits < 32 else 0)}
  einsum: *matmul
  lstm: {bookkeeping: 16 + 688, tables: 0}
  avg_pool: {bookkeeping: 40 + 32, scratch: [padded_bytes]}
  max_pool: {bookkeeping: 40 + 32}
  concat: {bookkeeping: 8 + 80}
  ADD_N: {scratch: 8 * (operands - 1)}
  VAR_HANDLE: {bookkeeping: 16 + 16 + 48}
  ASSIGN_VARIABLE: {bookkeeping: 16}
  softmax: {bookkeeping: 4 + 80}
