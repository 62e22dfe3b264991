schema_version: 1
extends: tflm
name: rp2040
description: RP2040 (Cortex-M0+) with the most flash that it can address; pass --flash for yours.
sources:
  memory: raspberrypi/documentation, rp2040.adoc
constants: {dsp: 0}
memory: {flash: 16 MiB, ram: 264 KiB}
