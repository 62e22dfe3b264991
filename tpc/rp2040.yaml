schema_version: 1
extends: tflm
name: rp2040
description: RP2040 (Cortex-M0+) with the most flash that it can address; pass --flash for yours.
sources:
  memory: >-
    raspberrypi/documentation, rp2040.adoc; raspberrypi/pico-sdk,
    src/rp2_common/pico_crt0/rp2040/memmap_default.ld
constants: {dsp: 0}
memory:
  flash: 16 MiB
  external_flash: true
  ram: 256 KiB  # of 264; two banks of 4 KiB lie apart, for the cores' stacks
