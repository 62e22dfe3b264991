schema_version: 1
extends: ethos-u55
name: ethos-u65
description: Arm Ethos-U65 with 256 MACs per cycle; weights in DRAM, the arena in shared SRAM.
confirm: >-
  vela model.tflite --accelerator-config ethos-u65-256 --config Arm/vela.ini
  --system-config Ethos_U65_High_End --memory-mode Shared_Sram --optimise Performance
sources:
  speed: >-
    ethos-u-vela 5.2.0, vela.ini (Ethos_U65_High_End); the cycle formulas simplify
    npu_performance.py
speed:
  clock_mhz: 1000
  macs_per_cycle: {8: {8: 256, 16: 128}}
  ram_bandwidth: 16 GB
  flash_bandwidth: 3.75 GB
constants:
  setup_cycles: 1100  # the Ethos-U55's, and DRAM's read latency
ops:
  # From DRAM, even a single row's weights are buffered.
  linear: &buffered {prefetch: "kernel_bytes + round_up(10 * out_channels, 16) + 64"}
  matmul: *buffered
