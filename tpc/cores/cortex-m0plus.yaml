# Written by benchmarks/c_calibration.py. A routine has code, stack, and its callees.
cycles:
  accumulate.channel: 23.1
  accumulate.code: 4.92
  accumulate.code_8: 5.93
  add.code: 332.97
  add_8.code: 158.24
  avg_pool.cell: 19.32
  avg_pool.output: 220.0
  avg_pool_8.cell: 5.58
  avg_pool_8.output: 141.05
  broadcast.row: 185.62
  call: 81.19
  cast.code: 132.41
  clamp.code: 14.46
  conv.any_pair: 858.4
  conv.any_triple: 333.24
  conv.clamped: 112.05
  conv.large_output: 0.0
  conv.large_pair: 1385.73
  conv.output: 119.61
  conv.pair: 0.0
  conv.pass: 298.8
  conv.pixel: 54.84
  conv.triple: 182.06
  copy.aligned_byte: 1.49
  copy.byte: 6.07
  copy.code_16: 32.04
  copy.code_4: 49.85
  copy.code_8: 10.82
  copy.row: 99.06
  copy.run: 39.53
  decode.call: 0.0
  decode.code: 32.33
  decode.outlier: 137.7
  decode.restored: 1481.24
  decode.start: 1854.68
  decode.symbol: 29.57
  dense.16_bits: 159.28
  dense.4_bits: 207.99
  dense.bytes: 120.46
  dense.chunk: 166.94
  dense.four: 275.39
  dense.nibbles: 175.06
  dense.output: 67.45
  depthwise.any_output: 55.35
  depthwise.any_pixel: 115.27
  depthwise.any_tap: 33.22
  depthwise.four: 0.0
  depthwise.nine_taps: 13.13
  depthwise.odd_tap: 17.51
  depthwise.output: 108.74
  depthwise.padding: 97.27
  depthwise.pixel: 134.64
  depthwise.row: 135.6
  depthwise.slow_output: 42.19
  depthwise.slow_tap: 9.6
  depthwise.table: 170.31
  depthwise.table_tap: 22.29
  depthwise.tap: 11.4
  depthwise.two_taps: 0.0
  depthwise.wide_output: 60.68
  depthwise.wide_tap: 22.08
  dequantize.code: 126.65
  dot.channel_step: 8.39
  dot.last_step: 24.9
  dot.short_step: 26.2
  dot.step: 25.53
  embed.code: 31.14
  embed.row: 80.7
  expand.fields: 195.07
  expand.words: 17.05
  extremum.code: 43.2
  fill.code_16: 19.92
  fill.code_4: 28.93
  fill.code_8: 0.79
  float.add: 125.99
  float.compared: 69.62
  float.div: 309.9
  float.maximum: 77.45
  float.mul: 41.94
  float.result: 510.11
  float.root: 374.29
  float.row: 139.45
  float.summed: 98.22
  gate.channel: 83.65
  gate.code: 101.62
  gate.wide_code: 159.53
  gate_8.channel: 131.98
  gate_8.code: 64.33
  gate_8.looked_up: 10.69
  gather.any: 57.91
  gather.any_zero: 37.15
  gather.by_taps: 149.9
  gather.code_16: 44.58
  gather.code_4: 50.47
  gather.four: 46.29
  gather.inside: 6.52
  gather.moved: 22.99
  gather.odd_inside: 11.7
  gather.odd_pad: 111.72
  gather.odd_run: 94.22
  gather.odd_zero: 8.72
  gather.pad: 89.69
  gather.plain: 82.71
  gather.plain_run: 4.01
  gather.run: 81.65
  gather.tap: 112.86
  gather.zero: 1.27
  interpolate.code: 10.9
  join.byte: 1.58
  join.run: 67.13
  linear.code_16: 219.59
  linear.code_4: 270.2
  linear.code_8: 204.85
  linear.pixel: 83.89
  load.16: 2.95
  load.4: 8.07
  load.8: 0.0
  log_softmax.code: 71.28
  log_softmax.row: 1662.66
  look_up.code: 0.0
  look_up_8.code: 7.28
  look_up_octaves.code: 135.91
  lstm.step: 2675.22
  lstm.unit: 465.82
  matmul.any_mac: 55.34
  matmul.any_output: 196.12
  matmul.four: 132.08
  matmul.four_macs: 26.7
  matmul.output: 126.06
  matmul.row_code: 15.86
  max_pool.cell: 21.0
  max_pool.output: 68.68
  max_pool_8.cell: 7.85
  max_pool_8.output: 46.66
  multiply.code: 128.1
  multiply_8.code: 126.17
  nearest.code_4: 34.26
  nearest.pixel: 56.12
  nearest.run: 102.0
  normalize.centred: 61.85
  normalize.code: 313.37
  normalize.row: 1600.36
  normalize.run: 7.41
  pool.pixel: 57.03
  pool.row: 114.72
  pool.run: 20.37
  prelu.code: 129.1
  quantize.code: 732.65
  reduce.code_16: 12.34
  reduce.code_4: 20.3
  reduce.code_8: 8.7
  reduce.output: 208.8
  reduce.run: 120.71
  requantize.long: 224.4
  requantize.short: 199.33
  row: 302.85
  row.copied_byte: 0.0
  shift.aligned_byte: 1.44
  shift.byte: 5.86
  shift.nibble: 44.4
  shift.row: 94.95
  softmax_16.code: 184.64
  softmax_16.row: 177.49
  softmax_8.code: 159.77
  softmax_8.row: 704.55
  squared_difference.code: 326.86
  store.16: 30.27
  store.4: 46.13
  store.8: 25.58
  svdf.filter: 53.27
  svdf.output: 215.47
  svdf.tap_16: 15.58
  svdf.tap_8: 16.28
  take.block: 65.4
  take.code: 19.9
  take.run: 111.83
  two_slopes.code: 125.56
  unit.code: 112.32
  unit.row: 1586.78
  unpack.nibbles: 12.93
  unpack.straddling: 15.93
  unpack.word: 33.67
  unpack_high.nibbles: 7.66
  unpack_high.word: 24.07
  walk.axis: 45.92
  wide_sigmoid.code: 54.51
  widen.four: 30.49
  widen.sixteen: 110.09
routines:
  __aeabi_f2iz: [64, 48]
  __aeabi_fadd: [832, 48]
  __aeabi_fcmpgt: [512, 48]
  __aeabi_fcmple: [512, 48]
  __aeabi_fcmplt: [512, 48]
  __aeabi_fdiv: [760, 48]
  __aeabi_fmul: [696, 48]
  __aeabi_fsub: [864, 48]
  __aeabi_i2f: [212, 48]
  __aeabi_idiv: [472, 48]
  __aeabi_ldivmod: [804, 48]
  __aeabi_lmul: [92, 48]
  __aeabi_uidiv: [280, 48]
  __aeabi_uldivmod: [568, 48]
  memcpy: [144, 48]
  memset: [168, 48]
  mp_accumulate: [476, 56, __aeabi_idiv, __aeabi_lmul]
  mp_accumulate_row: [48, 32, __aeabi_uidiv, mp_accumulate]
  mp_add: [620, 168, __aeabi_lmul]
  mp_add_8: [636, 88, __aeabi_lmul, mp_clamp]
  mp_any_taps: [420, 96, mp_requantize]
  mp_avg_pool: [680, 184, __aeabi_idiv]
  mp_avg_pool_8: [532, 160, __aeabi_idiv]
  mp_avg_pool_8_row: [60, 248, memcpy, mp_avg_pool_8, mp_point_window]
  mp_avg_pool_row: [60, 248, memcpy, mp_avg_pool, mp_point_window]
  mp_broadcast: [136, 64, mp_find_row]
  mp_broadcast_row: [88, 136, __aeabi_uidiv, memcpy, mp_broadcast]
  mp_cast: [152, 32, __aeabi_f2iz, __aeabi_fcmpgt, __aeabi_i2f]
  mp_clamp: [40, 8]
  mp_convolve: [208, 64, mp_convolve_chunk]
  mp_convolve_chunk: [376, 112]
  mp_convolve_coded: [32, 232, mp_convolve_decoded, mp_restore_convolution]
  mp_convolve_coded_row: [96, 248, mp_convolve_decoded, mp_point_window, mp_restore_convolution]
  mp_convolve_decoded: [316, 112, mp_convolve_chunk, mp_decode, mp_expand, mp_start_decoder]
  mp_convolve_depthwise: [620, 112, __aeabi_idiv, __aeabi_uidiv, mp_clamp, mp_find_taps]
  mp_convolve_depthwise_coded: [32, 176, memcpy, mp_depthwise_decoded]
  mp_convolve_depthwise_coded_row: [52, 192, memcpy, mp_depthwise_decoded, mp_point_window]
  mp_convolve_depthwise_row: [48, 184, memcpy, mp_convolve_depthwise, mp_point_window]
  mp_convolve_row: [80, 232, memcpy, mp_convolve, mp_point_window]
  mp_copy_rows: [452, 88, memcpy, mp_find_row]
  mp_decode: [216, 40, mp_outlier]
  mp_depthwise_decoded: [308, 112, mp_convolve_depthwise, mp_decode, mp_expand, mp_start_decoder]
  mp_dequantize: [300, 64, memcpy]
  mp_dot: [316, 88, mp_dot_channel]
  mp_dot_16_bits: [168, 48]
  mp_dot_4_bits: [192, 56]
  mp_dot_bytes: [140, 36]
  mp_dot_channel: [164, 24]
  mp_dot_nibbles: [192, 48]
  mp_embed: [400, 112]
  mp_expand: [56, 32]
  mp_expand_fields: [256, 56]
  mp_expand_words: [104, 36]
  mp_extremum: [336, 88]
  mp_fill: [124, 32, memset]
  mp_find_row: [76, 32, __aeabi_uidiv]
  mp_find_taps: [168, 64]
  mp_float_arithmetic: [388, 80, __aeabi_fadd, __aeabi_fcmpgt, __aeabi_fcmplt, __aeabi_fdiv, __aeabi_fmul,
    __aeabi_fsub, mp_find_row]
  mp_float_function: [296, 48, __aeabi_fdiv, __aeabi_fmul]
  mp_float_reduce: [352, 104, __aeabi_fadd, __aeabi_fcmpgt, __aeabi_fcmplt, __aeabi_fdiv, mp_find_row]
  mp_gate: [528, 120, __aeabi_lmul]
  mp_gate_8: [172, 304, memcpy, mp_gate_channel]
  mp_gate_8_row: [80, 168, __aeabi_uidiv, memcpy, mp_gate_8]
  mp_gate_channel: [232, 80]
  mp_gate_row: [80, 168, __aeabi_uidiv, memcpy, mp_gate]
  mp_gather_any: [576, 88]
  mp_gather_by_taps: [552, 64, memset]
  mp_gather_pixel: [68, 12]
  mp_gather_window: [332, 64, mp_gather_by_taps]
  mp_join_row: [188, 56, __aeabi_uidiv, memcpy]
  mp_log_softmax: [296, 48, mp_logarithm]
  mp_logarithm: [860, 48, __aeabi_lmul, mp_one_over_one_plus]
  mp_look_up: [252, 48]
  mp_look_up_8: [84, 20]
  mp_look_up_8_row: [96, 88, __aeabi_uidiv, memcpy, mp_look_up_8]
  mp_look_up_octaves: [276, 56]
  mp_look_up_row: [96, 88, __aeabi_uidiv, memcpy, mp_look_up]
  mp_matmul_8: [652, 128, __aeabi_lmul]
  mp_matmul_any: [736, 168, __aeabi_lmul]
  mp_max_pool: [552, 152, __aeabi_idiv]
  mp_max_pool_8: [404, 136, __aeabi_idiv]
  mp_max_pool_8_row: [60, 248, memcpy, mp_max_pool_8, mp_point_window]
  mp_max_pool_row: [60, 248, memcpy, mp_max_pool, mp_point_window]
  mp_move_down: [56, 12]
  mp_multiply: [400, 112, __aeabi_lmul]
  mp_multiply_8: [236, 80, __aeabi_lmul]
  mp_multiply_any: [436, 200, memset, mp_dot, mp_requantize]
  mp_multiply_dense: [716, 440, memset, mp_requantize]
  mp_multiply_dense_coded: [132, 168, memcpy, mp_decode, mp_expand, mp_multiply_dense, mp_start_decoder]
  mp_multiply_large: [340, 152, __aeabi_lmul, mp_dot]
  mp_multiply_narrow: [176, 80, mp_clamp, mp_dot, mp_multiply_large]
  mp_nine_taps: [36, 24, mp_sum_taps]
  mp_normalize: [1276, 208, __aeabi_idiv, __aeabi_lmul, __aeabi_uidiv, __aeabi_uldivmod, __aeabi_ldivmod]
  mp_one_over_one_plus: [296, 48, __aeabi_lmul]
  mp_open_gate: [316, 144, memcpy, mp_multiply_dense, mp_wide_sigmoid]
  mp_outlier: [80, 8]
  mp_pad_row: [92, 88, __aeabi_uidiv, memcpy, mp_copy_rows, mp_fill]
  mp_point_window: [136, 48, __aeabi_uidiv]
  mp_prelu: [488, 136, __aeabi_lmul]
  mp_quantize: [304, 48, __aeabi_f2iz, __aeabi_fadd, __aeabi_fcmpgt, __aeabi_fcmple, __aeabi_fdiv]
  mp_quantize_words: [196, 40, __aeabi_lmul]
  mp_read_numbers: [60, 20]
  mp_reduce: [592, 104, __aeabi_lmul, mp_find_row]
  mp_requantize: [356, 32, __aeabi_lmul]
  mp_reset_state: [60, 12]
  mp_resize_linear: [872, 192, __aeabi_lmul]
  mp_resize_linear_row: [104, 144, __aeabi_uidiv, memcpy, mp_resize_linear]
  mp_resize_nearest: [416, 128, memcpy]
  mp_resize_nearest_row: [104, 144, __aeabi_uidiv, memcpy, mp_resize_nearest]
  mp_restore_convolution: [100, 24, mp_read_numbers]
  mp_run_lstm: [980, 184, __aeabi_lmul, memcpy, mp_open_gate, mp_wide_sigmoid]
  mp_run_stretch: [164, 48, __aeabi_uidiv]
  mp_run_svdf: [656, 208, __aeabi_lmul, memcpy, mp_multiply_dense]
  mp_scale_to_unit: [696, 88, __aeabi_lmul]
  mp_shift: [120, 40, mp_move_down]
  mp_shift_nibbles: [308, 56]
  mp_slice_row: [104, 72, __aeabi_uidiv, mp_copy_rows]
  mp_softmax_16: [468, 48, __aeabi_lmul]
  mp_softmax_8: [468, 72, __aeabi_lmul, mp_one_over_one_plus]
  mp_some_taps: [36, 24, mp_sum_taps]
  mp_squared_difference: [604, 160, __aeabi_lmul]
  mp_start_decoder: [204, 36]
  mp_sum_taps: [368, 80, mp_requantize]
  mp_take: [464, 80, memcpy]
  mp_two_slopes: [380, 104, __aeabi_lmul]
  mp_unpack: [348, 56]
  mp_unpack_high: [220, 56]
  mp_wide_sigmoid: [292, 48]
