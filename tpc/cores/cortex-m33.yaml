# Written by benchmarks/c_calibration.py. A routine has code, stack, and its callees.
cycles:
  accumulate.channel: 15.01
  accumulate.code: 8.91
  accumulate.code_8: 7.19
  add.code: 113.53
  add_8.code: 29.0
  avg_pool.cell: 19.91
  avg_pool.output: 73.81
  avg_pool_8.cell: 7.43
  avg_pool_8.output: 51.62
  broadcast.row: 131.64
  call: 54.33
  cast.code: 159.34
  clamp.code: 12.91
  conv.any_pair: 303.98
  conv.any_triple: 153.14
  conv.clamped: 118.95
  conv.large_output: 44.78
  conv.large_pair: 155.92
  conv.output: 0.0
  conv.pair: 86.89
  conv.pass: 200.66
  conv.pixel: 40.79
  conv.triple: 193.91
  copy.aligned_byte: 0.8
  copy.byte: 1.09
  copy.code_16: 25.46
  copy.code_4: 29.03
  copy.code_8: 9.94
  copy.row: 56.07
  copy.run: 29.16
  decode.call: 14.6
  decode.code: 9.37
  decode.outlier: 39.83
  decode.restored: 400.71
  decode.start: 1838.89
  decode.symbol: 19.52
  dense.16_bits: 79.08
  dense.4_bits: 95.9
  dense.bytes: 25.65
  dense.chunk: 103.8
  dense.four: 145.37
  dense.nibbles: 28.02
  dense.output: 34.1
  depthwise.any_output: 13.08
  depthwise.any_pixel: 70.02
  depthwise.any_tap: 21.21
  depthwise.four: 62.57
  depthwise.nine_taps: 146.9
  depthwise.odd_tap: 17.94
  depthwise.output: 0.5
  depthwise.padding: 22.15
  depthwise.pixel: 119.65
  depthwise.row: 89.75
  depthwise.slow_output: 10.64
  depthwise.slow_tap: 7.17
  depthwise.table: 118.33
  depthwise.table_tap: 19.21
  depthwise.tap: 0.0
  depthwise.two_taps: 26.8
  depthwise.wide_output: 6.47
  depthwise.wide_tap: 11.04
  dequantize.code: 93.43
  dot.channel_step: 0.0
  dot.last_step: 13.49
  dot.short_step: 10.04
  dot.step: 13.07
  embed.code: 24.39
  embed.row: 46.32
  expand.fields: 181.96
  expand.words: 34.68
  extremum.code: 41.88
  fill.code_16: 25.95
  fill.code_4: 24.96
  fill.code_8: 0.6
  float.add: 84.08
  float.compared: 77.05
  float.div: 138.79
  float.maximum: 85.02
  float.mul: 30.14
  float.result: 94.96
  float.root: 323.41
  float.row: 84.32
  float.summed: 70.37
  gate.channel: 57.46
  gate.code: 67.41
  gate.wide_code: 63.82
  gate_8.channel: 93.58
  gate_8.code: 38.72
  gate_8.looked_up: 12.91
  gather.any: 27.28
  gather.any_zero: 18.82
  gather.by_taps: 85.48
  gather.code_16: 29.34
  gather.code_4: 28.58
  gather.four: 26.85
  gather.inside: 2.5
  gather.moved: 7.35
  gather.odd_inside: 3.14
  gather.odd_pad: 102.96
  gather.odd_run: 68.98
  gather.odd_zero: 3.56
  gather.pad: 78.82
  gather.plain: 34.9
  gather.plain_run: 11.33
  gather.run: 77.66
  gather.tap: 70.27
  gather.zero: 2.6
  interpolate.code: 8.44
  join.byte: 0.76
  join.run: 44.18
  linear.code_16: 47.86
  linear.code_4: 70.66
  linear.code_8: 36.97
  linear.pixel: 49.48
  load.16: 1.23
  load.4: 0.89
  load.8: 0.0
  log_softmax.code: 50.87
  log_softmax.row: 411.46
  look_up.code: 0.0
  look_up_8.code: 5.43
  look_up_octaves.code: 92.79
  lstm.step: 1772.23
  lstm.unit: 197.39
  matmul.any_mac: 32.47
  matmul.any_output: 96.78
  matmul.four: 111.47
  matmul.four_macs: 14.76
  matmul.output: 56.3
  matmul.row_code: 13.51
  max_pool.cell: 22.43
  max_pool.output: 55.8
  max_pool_8.cell: 9.49
  max_pool_8.output: 36.38
  multiply.code: 53.98
  multiply_8.code: 48.85
  nearest.code_4: 23.17
  nearest.pixel: 25.51
  nearest.run: 61.29
  normalize.centred: 25.52
  normalize.code: 93.95
  normalize.row: 469.33
  normalize.run: 15.26
  pool.pixel: 45.03
  pool.row: 66.92
  pool.run: 14.97
  prelu.code: 55.22
  quantize.code: 444.87
  reduce.code_16: 13.08
  reduce.code_4: 16.5
  reduce.code_8: 8.87
  reduce.output: 87.75
  reduce.run: 58.0
  requantize.long: 135.43
  requantize.short: 110.64
  row: 112.44
  row.copied_byte: 0.93
  shift.aligned_byte: 1.84
  shift.byte: 5.32
  shift.nibble: 27.79
  shift.row: 79.56
  softmax_16.code: 81.92
  softmax_16.row: 154.58
  softmax_8.code: 87.64
  softmax_8.row: 189.64
  squared_difference.code: 108.85
  store.16: 27.07
  store.4: 32.32
  store.8: 21.14
  svdf.filter: 27.68
  svdf.output: 81.81
  svdf.tap_16: 10.17
  svdf.tap_8: 10.72
  take.block: 36.04
  take.code: 19.3
  take.run: 64.38
  two_slopes.code: 56.48
  unit.code: 34.09
  unit.row: 331.63
  unpack.nibbles: 7.77
  unpack.straddling: 5.5
  unpack.word: 22.25
  unpack_high.nibbles: 4.97
  unpack_high.word: 18.85
  walk.axis: 16.21
  wide_sigmoid.code: 34.58
  widen.four: 16.73
  widen.sixteen: 35.61
routines:
  __aeabi_f2iz: [76, 48]
  __aeabi_fadd: [540, 48]
  __aeabi_fcmpgt: [236, 48]
  __aeabi_fcmple: [236, 48]
  __aeabi_fcmplt: [236, 48]
  __aeabi_fdiv: [672, 48]
  __aeabi_fmul: [360, 48]
  __aeabi_fsub: [540, 48]
  __aeabi_i2f: [540, 48]
  __aeabi_ldivmod: [920, 48]
  __aeabi_uldivmod: [808, 48]
  memcpy: [236, 48]
  memset: [168, 48]
  mp_accumulate: [404, 36]
  mp_accumulate_row: [44, 24, mp_accumulate]
  mp_add: [560, 152]
  mp_add_8: [440, 72, mp_clamp]
  mp_any_taps: [324, 64, mp_requantize]
  mp_avg_pool: [600, 160]
  mp_avg_pool_8: [460, 152]
  mp_avg_pool_8_row: [60, 256, memcpy, mp_avg_pool_8, mp_point_window]
  mp_avg_pool_row: [60, 256, memcpy, mp_avg_pool, mp_point_window]
  mp_broadcast: [124, 72, mp_find_row]
  mp_broadcast_row: [92, 136, memcpy, mp_broadcast]
  mp_cast: [144, 40, __aeabi_f2iz, __aeabi_fcmpgt, __aeabi_i2f]
  mp_clamp: [40, 4]
  mp_convolve: [200, 64, mp_convolve_chunk]
  mp_convolve_chunk: [352, 104]
  mp_convolve_coded: [32, 232, mp_convolve_decoded, mp_restore_convolution]
  mp_convolve_coded_row: [72, 248, mp_convolve_decoded, mp_point_window, mp_restore_convolution]
  mp_convolve_decoded: [300, 112, mp_convolve_chunk, mp_decode, mp_expand, mp_start_decoder]
  mp_convolve_depthwise: [572, 104, mp_clamp, mp_find_taps]
  mp_convolve_depthwise_coded: [32, 176, memcpy, mp_depthwise_decoded]
  mp_convolve_depthwise_coded_row: [52, 192, memcpy, mp_depthwise_decoded, mp_point_window]
  mp_convolve_depthwise_row: [48, 184, memcpy, mp_convolve_depthwise, mp_point_window]
  mp_convolve_row: [64, 224, memcpy, mp_convolve, mp_point_window]
  mp_copy_rows: [404, 72, memcpy, mp_find_row]
  mp_decode: [376, 76]
  mp_depthwise_decoded: [268, 96, mp_convolve_depthwise, mp_decode, mp_expand, mp_start_decoder]
  mp_dequantize: [240, 32]
  mp_dot: [1180, 76]
  mp_dot_16_bits: [124, 32]
  mp_dot_4_bits: [144, 32]
  mp_dot_bytes: [216, 76]
  mp_dot_nibbles: [244, 76]
  mp_embed: [348, 104]
  mp_expand: [56, 32]
  mp_expand_fields: [240, 48]
  mp_expand_words: [76, 12]
  mp_extremum: [280, 72]
  mp_fill: [120, 16, memset]
  mp_find_row: [60, 16]
  mp_find_taps: [136, 56]
  mp_float_arithmetic: [416, 88, __aeabi_fadd, __aeabi_fcmpgt, __aeabi_fdiv, __aeabi_fmul, __aeabi_fsub,
    mp_find_row]
  mp_float_function: [248, 32, __aeabi_fdiv, __aeabi_fmul]
  mp_float_reduce: [348, 104, __aeabi_fadd, __aeabi_fcmpgt, __aeabi_fcmplt, __aeabi_fdiv, mp_find_row]
  mp_gate: [440, 112]
  mp_gate_8: [172, 304, memcpy, mp_gate_channel]
  mp_gate_8_row: [88, 168, memcpy, mp_gate_8]
  mp_gate_channel: [196, 64]
  mp_gate_row: [88, 168, memcpy, mp_gate]
  mp_gather_any: [472, 80]
  mp_gather_by_taps: [764, 80, memset]
  mp_gather_pixel: [164, 20]
  mp_gather_window: [520, 64, mp_gather_by_taps]
  mp_join_row: [144, 48, memcpy]
  mp_log_softmax: [244, 48, mp_logarithm]
  mp_logarithm: [676, 40, mp_one_over_one_plus]
  mp_look_up: [212, 32]
  mp_look_up_8: [112, 20]
  mp_look_up_8_row: [100, 88, mp_look_up_8]
  mp_look_up_octaves: [244, 36]
  mp_look_up_row: [100, 88, mp_look_up]
  mp_matmul_8: [688, 152]
  mp_matmul_any: [624, 144]
  mp_max_pool: [544, 144]
  mp_max_pool_8: [396, 128]
  mp_max_pool_8_row: [60, 256, memcpy, mp_max_pool_8, mp_point_window]
  mp_max_pool_row: [60, 256, memcpy, mp_max_pool, mp_point_window]
  mp_move_down: [108, 8]
  mp_multiply: [344, 96]
  mp_multiply_8: [212, 72]
  mp_multiply_any: [384, 200, memset, mp_dot, mp_requantize]
  mp_multiply_dense: [612, 408, memset, mp_requantize]
  mp_multiply_dense_coded: [124, 168, memcpy, mp_decode, mp_expand, mp_multiply_dense, mp_start_decoder]
  mp_multiply_large: [284, 136, mp_dot]
  mp_multiply_narrow: [156, 72, mp_clamp, mp_dot, mp_multiply_large]
  mp_nine_taps: [80, 64, mp_sum_nine_taps, mp_sum_taps]
  mp_normalize: [1036, 160, __aeabi_uldivmod, __aeabi_ldivmod]
  mp_one_over_one_plus: [136, 12]
  mp_open_gate: [284, 152, memcpy, mp_multiply_dense, mp_wide_sigmoid]
  mp_pad_row: [100, 88, memcpy, mp_copy_rows, mp_fill]
  mp_point_window: [104, 24]
  mp_prelu: [416, 112]
  mp_quantize: [272, 40, __aeabi_f2iz, __aeabi_fadd, __aeabi_fcmpgt, __aeabi_fcmple, __aeabi_fdiv]
  mp_quantize_words: [160, 40]
  mp_read_numbers: [56, 4]
  mp_reduce: [508, 88, mp_find_row]
  mp_requantize: [292, 20]
  mp_reset_state: [68, 0]
  mp_resize_linear: [668, 136]
  mp_resize_linear_row: [156, 160, mp_resize_linear]
  mp_resize_nearest: [360, 112, memcpy]
  mp_resize_nearest_row: [156, 160, mp_resize_nearest]
  mp_restore_convolution: [108, 24, mp_read_numbers]
  mp_run_lstm: [924, 200, memcpy, mp_open_gate, mp_wide_sigmoid]
  mp_run_stretch: [144, 32]
  mp_run_svdf: [504, 192, memcpy, mp_multiply_dense]
  mp_scale_to_unit: [528, 64]
  mp_shift: [112, 40, mp_move_down]
  mp_shift_nibbles: [224, 36]
  mp_slice_row: [96, 64, mp_copy_rows]
  mp_softmax_16: [440, 56]
  mp_softmax_8: [440, 64, mp_one_over_one_plus]
  mp_some_taps: [92, 64, mp_sum_some_taps, mp_sum_taps]
  mp_squared_difference: [544, 144]
  mp_start_decoder: [208, 36]
  mp_sum_nine_taps: [568, 76]
  mp_sum_some_taps: [348, 76]
  mp_sum_taps: [284, 72, mp_requantize]
  mp_take: [400, 72, memcpy]
  mp_two_slopes: [336, 104]
  mp_unpack: [312, 32]
  mp_unpack_high: [208, 28]
  mp_wide_sigmoid: [240, 36]
