# Written by benchmarks/c_calibration.py. A routine has code, stack, and its callees.
cycles:
  accumulate.channel: 9.31
  accumulate.code: 5.52
  accumulate.code_8: 4.46
  add.code: 70.39
  add_8.code: 17.98
  avg_pool.cell: 12.34
  avg_pool.output: 45.76
  avg_pool_8.cell: 4.61
  avg_pool_8.output: 32.0
  broadcast.row: 81.62
  call: 33.68
  cast.code: 98.79
  clamp.code: 8.0
  conv.any_pair: 188.47
  conv.any_triple: 94.95
  conv.clamped: 73.75
  conv.large_output: 27.76
  conv.large_pair: 96.67
  conv.output: 0.0
  conv.pair: 53.87
  conv.pass: 124.41
  conv.pixel: 25.29
  conv.triple: 120.22
  copy.aligned_byte: 0.5
  copy.byte: 0.68
  copy.code_16: 15.79
  copy.code_4: 18.0
  copy.code_8: 6.16
  copy.row: 34.76
  copy.run: 18.08
  decode.call: 9.05
  decode.code: 5.81
  decode.outlier: 24.69
  decode.restored: 248.44
  decode.start: 1140.11
  decode.symbol: 12.1
  dense.16_bits: 49.03
  dense.4_bits: 59.46
  dense.bytes: 15.9
  dense.chunk: 64.36
  dense.four: 90.13
  dense.nibbles: 17.37
  dense.output: 21.14
  depthwise.any_output: 8.11
  depthwise.any_pixel: 43.41
  depthwise.any_tap: 13.15
  depthwise.four: 38.79
  depthwise.nine_taps: 91.08
  depthwise.odd_tap: 11.12
  depthwise.output: 0.31
  depthwise.padding: 13.73
  depthwise.pixel: 74.18
  depthwise.row: 55.65
  depthwise.slow_output: 6.6
  depthwise.slow_tap: 4.45
  depthwise.table: 73.36
  depthwise.table_tap: 11.91
  depthwise.tap: 0.0
  depthwise.two_taps: 16.62
  depthwise.wide_output: 4.01
  depthwise.wide_tap: 6.84
  dequantize.code: 57.93
  dot.channel_step: 0.0
  dot.last_step: 8.36
  dot.short_step: 6.22
  dot.step: 8.1
  embed.code: 15.12
  embed.row: 28.72
  expand.fields: 112.82
  expand.words: 21.5
  extremum.code: 25.97
  fill.code_16: 16.09
  fill.code_4: 15.48
  fill.code_8: 0.37
  float.add: 52.13
  float.compared: 47.77
  float.div: 86.05
  float.maximum: 52.71
  float.mul: 18.69
  float.result: 58.88
  float.root: 200.51
  float.row: 52.28
  float.summed: 43.63
  gate.channel: 35.63
  gate.code: 41.79
  gate.wide_code: 39.57
  gate_8.channel: 58.02
  gate_8.code: 24.01
  gate_8.looked_up: 8.0
  gather.any: 16.91
  gather.any_zero: 11.67
  gather.by_taps: 53.0
  gather.code_16: 18.19
  gather.code_4: 17.72
  gather.four: 16.65
  gather.inside: 1.55
  gather.moved: 4.56
  gather.odd_inside: 1.95
  gather.odd_pad: 63.84
  gather.odd_run: 42.77
  gather.odd_zero: 2.21
  gather.pad: 48.87
  gather.plain: 21.64
  gather.plain_run: 7.02
  gather.run: 48.15
  gather.tap: 43.57
  gather.zero: 1.61
  interpolate.code: 5.23
  join.byte: 0.47
  join.run: 27.39
  linear.code_16: 29.67
  linear.code_4: 43.81
  linear.code_8: 22.92
  linear.pixel: 30.68
  load.16: 0.76
  load.4: 0.55
  load.8: 0.0
  log_softmax.code: 31.54
  log_softmax.row: 255.11
  look_up.code: 0.0
  look_up_8.code: 3.37
  look_up_octaves.code: 57.53
  lstm.step: 1098.78
  lstm.unit: 122.38
  matmul.any_mac: 20.13
  matmul.any_output: 60.0
  matmul.four: 69.11
  matmul.four_macs: 9.15
  matmul.output: 34.91
  matmul.row_code: 8.38
  max_pool.cell: 13.91
  max_pool.output: 34.6
  max_pool_8.cell: 5.88
  max_pool_8.output: 22.56
  multiply.code: 33.47
  multiply_8.code: 30.29
  nearest.code_4: 14.37
  nearest.pixel: 15.82
  nearest.run: 38.0
  normalize.centred: 15.82
  normalize.code: 58.25
  normalize.row: 290.98
  normalize.run: 9.46
  pool.pixel: 27.92
  pool.row: 41.49
  pool.run: 9.28
  prelu.code: 34.24
  quantize.code: 275.82
  reduce.code_16: 8.11
  reduce.code_4: 10.23
  reduce.code_8: 5.5
  reduce.output: 54.41
  reduce.run: 35.96
  requantize.long: 83.97
  requantize.short: 68.6
  row: 69.71
  row.copied_byte: 0.58
  shift.aligned_byte: 1.14
  shift.byte: 3.3
  shift.nibble: 17.23
  shift.row: 49.33
  softmax_16.code: 50.79
  softmax_16.row: 95.84
  softmax_8.code: 54.34
  softmax_8.row: 117.58
  squared_difference.code: 67.49
  store.16: 16.78
  store.4: 20.04
  store.8: 13.11
  svdf.filter: 17.16
  svdf.output: 50.72
  svdf.tap_16: 6.31
  svdf.tap_8: 6.65
  take.block: 22.34
  take.code: 11.97
  take.run: 39.92
  two_slopes.code: 35.02
  unit.code: 21.14
  unit.row: 205.61
  unpack.nibbles: 4.82
  unpack.straddling: 3.41
  unpack.word: 13.79
  unpack_high.nibbles: 3.08
  unpack_high.word: 11.69
  walk.axis: 10.05
  wide_sigmoid.code: 21.44
  widen.four: 10.37
  widen.sixteen: 22.08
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
  __aeabi_ldivmod: [872, 48]
  __aeabi_uldivmod: [760, 48]
  memcpy: [308, 48]
  memset: [164, 48]
  mp_accumulate: [428, 36]
  mp_accumulate_row: [44, 16, mp_accumulate]
  mp_add: [560, 152]
  mp_add_8: [444, 72, mp_clamp]
  mp_any_taps: [328, 64, mp_requantize]
  mp_avg_pool: [624, 160]
  mp_avg_pool_8: [468, 152]
  mp_avg_pool_8_row: [60, 256, memcpy, mp_avg_pool_8, mp_point_window]
  mp_avg_pool_row: [60, 256, memcpy, mp_avg_pool, mp_point_window]
  mp_broadcast: [124, 72, mp_find_row]
  mp_broadcast_row: [92, 136, memcpy, mp_broadcast]
  mp_cast: [140, 40, __aeabi_f2iz, __aeabi_fcmpgt, __aeabi_i2f]
  mp_clamp: [40, 4]
  mp_convolve: [200, 64, mp_convolve_chunk]
  mp_convolve_chunk: [352, 104]
  mp_convolve_coded: [32, 232, mp_convolve_decoded, mp_restore_convolution]
  mp_convolve_coded_row: [72, 248, mp_convolve_decoded, mp_point_window, mp_restore_convolution]
  mp_convolve_decoded: [296, 112, mp_convolve_chunk, mp_decode, mp_expand, mp_start_decoder]
  mp_convolve_depthwise: [576, 104, mp_clamp, mp_find_taps]
  mp_convolve_depthwise_coded: [32, 176, memcpy, mp_depthwise_decoded]
  mp_convolve_depthwise_coded_row: [52, 192, memcpy, mp_depthwise_decoded, mp_point_window]
  mp_convolve_depthwise_row: [48, 184, memcpy, mp_convolve_depthwise, mp_point_window]
  mp_convolve_row: [64, 224, memcpy, mp_convolve, mp_point_window]
  mp_copy_rows: [408, 72, memcpy, mp_find_row]
  mp_decode: [376, 76]
  mp_depthwise_decoded: [292, 104, mp_convolve_depthwise, mp_decode, mp_expand, mp_start_decoder]
  mp_dequantize: [248, 36]
  mp_dot: [1180, 76]
  mp_dot_16_bits: [120, 32]
  mp_dot_4_bits: [148, 32]
  mp_dot_bytes: [216, 76]
  mp_dot_nibbles: [244, 76]
  mp_embed: [348, 96]
  mp_expand: [60, 32]
  mp_expand_fields: [224, 48]
  mp_expand_words: [76, 16]
  mp_extremum: [304, 80]
  mp_fill: [124, 20, memset]
  mp_find_row: [60, 16]
  mp_find_taps: [136, 56]
  mp_float_arithmetic: [404, 88, __aeabi_fadd, __aeabi_fcmpgt, __aeabi_fdiv, __aeabi_fmul, __aeabi_fsub,
    mp_find_row]
  mp_float_function: [248, 32, __aeabi_fdiv, __aeabi_fmul]
  mp_float_reduce: [344, 104, __aeabi_fadd, __aeabi_fcmpgt, __aeabi_fcmplt, __aeabi_fdiv, mp_find_row]
  mp_gate: [440, 112]
  mp_gate_8: [172, 304, memcpy, mp_gate_channel]
  mp_gate_8_row: [88, 168, memcpy, mp_gate_8]
  mp_gate_channel: [204, 64]
  mp_gate_row: [88, 168, memcpy, mp_gate]
  mp_gather_any: [500, 88]
  mp_gather_by_taps: [792, 72, memset]
  mp_gather_pixel: [164, 20]
  mp_gather_window: [548, 64, mp_gather_by_taps]
  mp_join_row: [144, 48, memcpy]
  mp_log_softmax: [256, 48, mp_logarithm]
  mp_logarithm: [680, 32, mp_one_over_one_plus]
  mp_look_up: [208, 32]
  mp_look_up_8: [112, 16]
  mp_look_up_8_row: [100, 88, mp_look_up_8]
  mp_look_up_octaves: [216, 36]
  mp_look_up_row: [100, 88, mp_look_up]
  mp_matmul_8: [728, 152]
  mp_matmul_any: [624, 144]
  mp_max_pool: [540, 136]
  mp_max_pool_8: [392, 128]
  mp_max_pool_8_row: [60, 256, memcpy, mp_max_pool_8, mp_point_window]
  mp_max_pool_row: [60, 256, memcpy, mp_max_pool, mp_point_window]
  mp_move_down: [104, 12]
  mp_multiply: [368, 96]
  mp_multiply_8: [192, 80]
  mp_multiply_any: [392, 200, memset, mp_dot, mp_requantize]
  mp_multiply_dense: [604, 408, memset, mp_requantize]
  mp_multiply_dense_coded: [124, 168, memcpy, mp_decode, mp_expand, mp_multiply_dense, mp_start_decoder]
  mp_multiply_large: [300, 136, mp_dot]
  mp_multiply_narrow: [160, 72, mp_clamp, mp_dot, mp_multiply_large]
  mp_nine_taps: [84, 56, mp_sum_nine_taps, mp_sum_taps]
  mp_normalize: [1040, 160, __aeabi_uldivmod, __aeabi_ldivmod]
  mp_one_over_one_plus: [140, 12]
  mp_open_gate: [284, 152, memcpy, mp_multiply_dense, mp_wide_sigmoid]
  mp_pad_row: [100, 88, memcpy, mp_copy_rows, mp_fill]
  mp_point_window: [100, 20]
  mp_prelu: [448, 112]
  mp_quantize: [272, 40, __aeabi_f2iz, __aeabi_fadd, __aeabi_fcmpgt, __aeabi_fcmple, __aeabi_fdiv]
  mp_quantize_words: [164, 32]
  mp_read_numbers: [56, 4]
  mp_reduce: [496, 88, mp_find_row]
  mp_requantize: [288, 16]
  mp_reset_state: [68, 0]
  mp_resize_linear: [668, 136]
  mp_resize_linear_row: [156, 160, mp_resize_linear]
  mp_resize_nearest: [360, 112, memcpy]
  mp_resize_nearest_row: [156, 160, mp_resize_nearest]
  mp_restore_convolution: [108, 24, mp_read_numbers]
  mp_run_lstm: [964, 200, memcpy, mp_open_gate, mp_wide_sigmoid]
  mp_run_stretch: [144, 32]
  mp_run_svdf: [504, 192, memcpy, mp_multiply_dense]
  mp_scale_to_unit: [528, 64]
  mp_shift: [112, 40, mp_move_down]
  mp_shift_nibbles: [228, 48]
  mp_slice_row: [96, 64, mp_copy_rows]
  mp_softmax_16: [420, 56]
  mp_softmax_8: [436, 72, mp_one_over_one_plus]
  mp_some_taps: [96, 64, mp_sum_some_taps, mp_sum_taps]
  mp_squared_difference: [544, 144]
  mp_start_decoder: [180, 24]
  mp_sum_nine_taps: [568, 76]
  mp_sum_some_taps: [348, 76]
  mp_sum_taps: [284, 64, mp_requantize]
  mp_take: [432, 80, memcpy]
  mp_two_slopes: [340, 96]
  mp_unpack: [316, 36]
  mp_unpack_high: [212, 32]
  mp_wide_sigmoid: [252, 36]
