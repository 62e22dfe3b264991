schema_version: 1
name: gap9
description: GreenWaves GAP9 cluster with PULP-NN mixed-precision kernels, all in L2. Latency is at peak throughput.
sources:
  quantization: pulp-platform/pulp-nn-mixed, XpulpV2; pulp-platform/pulp-nn, README.md
  memory: pulp-platform/dory, Hardware_targets/PULP/GAP9/HW_description.json (DORY's L2 budget)
  speed: The same file. It gives one rate, for 8 bits; narrower operands are counted at it
activations: {bits: [8, 4, 2], base: 8}
operator_sets:
  - name: kernels
    ops: [conv, linear]
    weights: {bits: [8, 4, 2], base: 8}
  - name: movement
    ops: [reshape, transpose, max_pool]
    output: preserve
fusing:
  - [[conv, linear, add, batch_norm], [relu, relu6, clip]]
storage:
  # Requantization takes two batch-norm constants of up to 64 bits per channel.
  scale_bits: 64
  bias_bits: 64
  weight_alignment: 4
  activation_alignment: 4
runtime:
  order: listed
memory:
  shared: 1536000
speed:
  clock_mhz: 370
  macs_per_cycle: {8: {8: 32}}
  ram_bandwidth: 800 MB
  flash_bandwidth: 800 MB
