schema_version: 1
extends: tflm
name: nano33ble
description: Arduino Nano 33 BLE (nRF52840, Cortex-M4), running TensorFlow Lite Micro.
sources:
  memory: platformio/platform-nordicnrf52, boards/nano33ble.json
memory: {flash: 983040, ram: 256 KiB}
