schema_version: 1
name: max78000
description: Analog Devices MAX78000 CNN accelerator, without streaming. 1-bit weights are not offered.
sources:
  all: analogdevicesinc/ai8x-synthesis ab4f4c0, README.md ("Limitations of MAX78000 Networks")
  activations: The same, izer/izer.py, which refuses one in a layer that has no kernel
activations: {bits: [8], power_of_two: true, signedness: signed}
input_bits: [8]
operator_sets:
  - name: kernels
    ops: [conv, conv_transpose, linear]
    weights: {bits: [8, 4, 2], base: 8, power_of_two: true, granularity: tensor}
  - name: movement
    ops: [reshape, transpose, concat, max_pool, avg_pool]
    output: preserve
fusing:
  - [[conv, conv_transpose, linear], [relu, abs]]
rounding: half_up
storage:
  bias_bits: 8
  integer_bias: false
  scale_bits: 0
  # A bank of data memory serves four of the 64 processors. Counting a tensor in all 16 banks is
  # the usual layout; placing narrow tensors in different banks by hand can need less.
  activation_elements: elements // channels * round_up(channels, 64)
runtime:
  order: listed
  other_ops: missing
  most_layers: 32
  most_biases: 2048  # four memories of 512 B
memory:
  flash: 432 KiB
  ram: 512 KiB
constants:
  side: 1023  # the most rows or columns
  pixels: 8192  # of a channel; more need streaming
ops:
  conv: &layer
    # The sides of the output show whether each edge has the same padding.
    requires: >-
      groups == 1 and stride == 1 and padding <= 2
      and out_width == in_width + 2 * padding - dilation * (kernel_width - 1)
      and (kernel_width <= 9 and dilation <= (1023 if kernel_width <= 3 else 1) if rank == 3 else
      rank == 4 and dilation == 1 and kernel_width == kernel_height and (window == 1 or window == 9)
      and out_height == in_height + 2 * padding - (kernel_height - 1))
      and in_channels <= 1024 and out_channels <= (512 if has_bias else 1024)
      and max(max(in_width, in_height), max(out_width, out_height)) <= side
      and out_width * out_height <= pixels
    restriction: >-
      a 1x1 or 3x3 kernel (1-D, up to 9, and dilated up to 3), stride 1, no groups, one padding of
      up to 2 on every edge, up to 1,024 channels (512 outputs with a bias), sides of up to 1,023
      and up to 8,192 pixels
    # Each processor holds the kernels of its own input channel.
    stored_weights: weights // depth * round_up(depth, 64)
  conv_transpose:
    <<: *layer
    requires: >-
      rank == 4 and kernel_width == 3 and window == 9 and stride_width == 2 and stride_height == 2
      and groups == 1 and dilation == 1 and padding <= 2
      and out_width == 2 * (in_width + 1 - padding) and out_height == 2 * (in_height + 1 - padding)
      and in_channels <= 1024 and out_channels <= (512 if has_bias else 1024)
      and max(out_width, out_height) <= side and out_width * out_height <= pixels
    restriction: >-
      a 3x3 kernel, stride 2, output padding 1, no groups or dilation, one padding of up to 2 on
      every edge, up to 1,024 channels (512 outputs with a bias), sides of up to 1,023 and up to
      8,192 pixels
  linear:
    requires: >-
      out_channels <= (512 if has_bias else 1024) and (depth <= 1024 if rank > 2 else
      depth <= 16384 and flattened <= 256 and depth <= 1024 * flattened)
    restriction: >-
      up to 1,024 outputs (512 with a bias) and 1,024 inputs; or up to 16,384 inputs flattened from
      up to 1,024 channels of up to 256 pixels
    stored_weights: >-
      out_channels * (round_up(depth, 64) if rank > 2 else flattened * round_up(depth / flattened, 64))
  max_pool: &pool
    # A window that overhangs the input is padding too. A global pool may state no window.
    requires: >-
      (rank == 3 or rank == 4) and padding == 0 and dilation == 1
      and in_channels <= (1024 if feeds_convolution or out_width * out_height == 1 else 64)
      and max(in_width, in_height) <= side and out_width * out_height <= pixels
      and (max(in_width, in_height) <= 16 and out_width * out_height == 1
      if window == 1 and stride == 1 else
      max(kernel_width, kernel_height) <= 16
      and (out_width - 1) * stride_width + kernel_width <= in_width
      and (out_height - 1) * stride_height + kernel_height <= in_height
      and (out_width * out_height == 1
      or stride <= 16 and (rank == 3 or stride_width == stride_height)))
    restriction: >-
      a 1-D or 2-D window of up to 16 a side, one stride of up to 16, no padding or dilation, sides
      of up to 1,023, and up to 64 channels (1,024 if it gives one pixel or feeds a convolution)
  avg_pool: *pool
  mean:
    requires: >-
      (rank == 3 or rank == 4) and max(in_width, in_height) <= 16 and in_channels <= 1024
      and output_elements * in_width * in_height == input_elements
    restriction: an average over all of up to 16x16 pixels, and up to 1,024 channels
  add: &elementwise
    requires: >-
      operands >= 3 and operands <= 17 and constant_elements == 0
      and input_elements == output_elements and in_channels <= 1024
      and max(in_width, in_height) <= side and out_width * out_height <= pixels
    restriction: >-
      2 to 16 activations of one shape, with up to 1,024 channels, sides of up to 1,023 and up to
      8,192 pixels
  sub: *elementwise
  # Only one that is not fused is asked, and it multiplies nothing.
  relu: &activation
    requires: macs > 0
    restriction: a convolution or a linear layer just before it
  abs: *activation
  concat:
    requires: part_channels % 4 == 0 and out_channels > in_channels and out_channels <= 1024
    restriction: >-
      parts joined along up to 1,024 channels, each but the last with a multiple of 4 of them
  reshape: {}
  transpose: {}
  softmax: {}  # in software
