schema_version: 1
extends: tflm
name: tflm-helium
description: TensorFlow Lite Micro with CMSIS-NN's Helium kernels, built by GCC for a Cortex-M55 or M85.
sources:
  scratch: >-
    ARM-software/CMSIS-NN 4ab83cc, the _mve functions of Source/*/arm_*_get_buffer_sizes_*.c; the
    sums that tensorflow/tflite-micro 90b983c2b keeps when its kernels are optimized for speed,
    which is its default
constants: {helium: 1}
