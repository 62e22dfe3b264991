typedef struct {
    mp_tensor in, out;
    int32_t zero_point, rows, length;
} mp_unit_rows;


/* 128 over the root of a whole number, by five steps of Newton's method in Q3. */
MP_INLINE mp_factor mp_over_root(int32_t value)
{
    mp_factor factor = {INT32_MAX, 7, 0};
    if (value <= 1) return factor;
    int32_t shift = -4, guess = INT32_C(1) << 28;
    while (value >= INT32_C(1) << 29) value >>= 2, shift--;
    while (value < INT32_C(1) << 27) value <<= 2, shift++;
    for (int32_t step = 0; step < 5; step++) {
        const int32_t cube = mp_shift_up(mp_product(mp_product(guess, guess), guess), 6);
        guess = mp_product(INT32_C(3) << 27, guess) - mp_product(((value >> 1) + 1) >> 1, cube);
        guess = mp_shift_up(guess, 3);
    }
    factor.mantissa = mp_product(guess, 1518500250) << mp_max(shift - 7, 0);
    factor.up = mp_min(mp_max(shift, 0), 7), factor.down = mp_max(-shift, 0);
    return factor;
}


MP_KERNEL void mp_scale_to_unit(const mp_unit_rows *u, int8_t *arena)
{
    const int8_t *row = mp_input(&u->in, arena);
    int8_t *out = arena + u->out.offset;
    const int32_t length = u->length, zero_point = u->zero_point;
    for (int32_t left = u->rows; left--; row += length, out += length) {
        int32_t sum = 0;
        for (int32_t at = 0; at < length; at++)
            sum = mp_plus(sum, (row[at] - zero_point) * (row[at] - zero_point));
        const mp_factor factor = mp_over_root(sum);
        for (int32_t at = 0; at < length; at++)
            out[at] = (int8_t)mp_min(mp_max(mp_times(row[at] - zero_point, factor), -128), 127);
    }
}
