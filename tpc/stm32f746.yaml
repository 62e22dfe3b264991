schema_version: 1
extends: tflm
name: stm32f746
description: STM32F746 (Cortex-M7), running TensorFlow Lite Micro.
sources:
  memory: platformio/platform-ststm32, boards/disco_f746ng.json
memory: {flash: 1 MiB, ram: 320 KiB}
