schema_version: 1
extends: ethos-u65
name: ethos-u85
description: Arm Ethos-U85 with 256 MACs per cycle; weights in DRAM, the arena in shared SRAM.
confirm: >-
  vela model.tflite --accelerator-config ethos-u85-256 --config Arm/vela.ini
  --system-config Ethos_U85_SYS_DRAM_Mid --memory-mode Shared_Sram --optimise Performance
sources:
  speed: >-
    ethos-u-vela 5.2.0, vela.ini (Ethos_U85_SYS_DRAM_Mid); the cycle formulas are the Ethos-U55's
storage:
  # Vela may choose a faster coding that compresses less, and commands are longer.
  compression_margin: 1.2
  container_bytes_per_op: 320
constants:
  any_resize: 1
ops:
  softmax: {container: 5120 if input_bits == 8 else 10240}
speed:
  ram_bandwidth: 32 GB
  flash_bandwidth: 12 GB
