schema_version: 1
extends: ethos-u55
name: ethos-u85
description: Arm Ethos-U85 with 256 MACs per cycle; weights in DRAM, the arena in shared SRAM.
sources:
  speed: >-
    ethos-u-vela 5.2.0, vela.ini (Ethos_U85_SYS_DRAM_Mid); the cycle formulas are the Ethos-U55's
speed:
  clock_mhz: 1000
  macs_per_cycle: {8: {8: 256, 16: 128}}
  ram_bandwidth: 32 GB
  flash_bandwidth: 12 GB
