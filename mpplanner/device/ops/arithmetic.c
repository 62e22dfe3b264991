/* The walk is over the two inputs; the output's rows follow one another. */
typedef struct mp_binary {
    mp_tensor left, right, out;
    mp_walk walk;
    void (*row)(const struct mp_binary *, const int8_t *, const int8_t *, int8_t *, const int32_t *);
    mp_factor left_factor, right_factor, factor;
    mp_saturation range;
    int32_t left_zero, right_zero, headroom, left_sign, sign;
} mp_binary;


MP_KERNEL void mp_broadcast(const mp_binary *b, int8_t *arena)
{
    const int8_t *left = mp_input(&b->left, arena), *right = mp_input(&b->right, arena);
    for (int32_t row = 0; row < b->walk.rows; row++) {
        int32_t at[3] = {0, 0, row * b->walk.axes[0]};
        mp_find_row(&b->walk, row, at);
        b->row(b, left, right, arena + b->out.offset, at);
    }
}


/* `kind`: + for a sum, * for a product, / for one where the left is negative, > for extrema,
 * ^ for the square of a difference. */
MP_INLINE void mp_binary_row(const mp_binary *given, const int8_t *left, const int8_t *right,
                             int8_t *out, const int32_t *at, char kind, int is_narrow)
{
    const mp_binary b = *given;
    const int32_t left_step = b.walk.axes[1], right_step = b.walk.axes[2];
    for (int32_t i = at[0], j = at[1], k = at[2], end = k + b.walk.axes[0]; k < end; k++) {
        int32_t x = mp_load(left, is_narrow ? 8 : b.left.bits, i) - b.left_zero;
        int32_t y = mp_load(right, is_narrow ? 8 : b.right.bits, j) - b.right_zero;
        if (kind == '+' || kind == '^') {
            x = mp_times(x * (INT32_C(1) << b.headroom), b.left_factor);
            y = mp_times(y * (INT32_C(1) << b.headroom), b.right_factor);
            x = mp_times(kind == '^' ? (x - y) * (x - y) : x * b.left_sign + y * b.sign, b.factor);
        } else if (kind == '>') {
            x = b.sign > 0 ? mp_max(x, y) : mp_min(x, y);
        } else {
            x = kind == '*' || x < 0 ? mp_times(x * y, b.factor) : mp_times(x, b.left_factor);
        }
        mp_store(out, is_narrow ? 8 : b.out.bits, k, mp_saturate(x, b.range));
        i += left_step, j += right_step;
    }
}


/* For rows of 8 bits without gaps. The left input has the coarser scale: its factor is a half. */
MP_INLINE void mp_add_row(const mp_binary *b, const int8_t *left, const int8_t *right, int8_t *out,
                          int is_plain)
{
    const int32_t unit = b->left_sign * (INT32_C(1) << 19), left_offset = -b->left_zero * unit;
    const int32_t right_offset = -b->right_zero * (INT32_C(1) << 21), sign = b->sign;
    const int32_t finer = b->right_factor.mantissa, finer_down = b->right_factor.down;
    const int32_t half = (int32_t)(UINT32_C(1) << finer_down >> 1), rounds = -(half > 0);
    const int32_t doubled = (int32_t)((uint32_t)b->factor.mantissa << 1), down = b->factor.down;
    const int32_t zero_point = b->range.zero_point, count = b->walk.axes[0];
    for (int8_t *code = out, *end = out + count; code != end;) {
        int32_t x = *left++, y = *right++ * (INT32_C(1) << 21) + right_offset;
#if MP_DSP
        __asm__("smmulr %0, %0, %1" : "+r"(y) : "r"(finer));
#else
        y = mp_product(y >> 1, finer);
#endif
        y = (y + half + (y >> 31 & rounds)) >> finer_down;
        x = x * unit + left_offset + y * sign;
        *code++ = is_plain ? mp_requantize_plain(x, doubled, down, zero_point)
                           : (int8_t)mp_saturate(mp_times(x, b->factor), b->range);
    }
}


MP_KERNEL void mp_add_8(const mp_binary *b, const int8_t *left, const int8_t *right, int8_t *out,
                        const int32_t *at)
{
    left += at[0], right += at[1], out += at[2];
    if (b->factor.down) mp_add_row(b, left, right, out, 1);
    else mp_add_row(b, left, right, out, 0);
    if (b->range.highest - b->range.lowest < 255) mp_clamp(out, b->walk.axes[0], &b->range);
}


MP_KERNEL void mp_add(const mp_binary *b, const int8_t *left, const int8_t *right, int8_t *out,
                      const int32_t *at)
{
    mp_binary_row(b, left, right, out, at, '+', 0);
}


MP_KERNEL void mp_squared_difference(const mp_binary *b, const int8_t *left, const int8_t *right,
                                     int8_t *out, const int32_t *at)
{
    mp_binary_row(b, left, right, out, at, '^', 0);
}


MP_KERNEL void mp_multiply_8(const mp_binary *b, const int8_t *left, const int8_t *right,
                             int8_t *out, const int32_t *at)
{
    mp_binary_row(b, left, right, out, at, '*', 1);
}


MP_KERNEL void mp_multiply(const mp_binary *b, const int8_t *left, const int8_t *right, int8_t *out,
                           const int32_t *at)
{
    mp_binary_row(b, left, right, out, at, '*', 0);
}


MP_KERNEL void mp_prelu(const mp_binary *b, const int8_t *left, const int8_t *right, int8_t *out,
                        const int32_t *at)
{
    mp_binary_row(b, left, right, out, at, '/', 0);
}


MP_KERNEL void mp_extremum(const mp_binary *b, const int8_t *left, const int8_t *right, int8_t *out,
                           const int32_t *at)
{
    mp_binary_row(b, left, right, out, at, '>', 0);
}


MP_KERNEL void mp_broadcast_row(const mp_stage *s, int32_t row, int8_t *arena)
{
    mp_binary b = *(const mp_binary *)s->call;
    b.left.offset = mp_row_offset(&s->in, row), b.right.offset = mp_row_offset(&s->other, row);
    b.out.offset = mp_row_offset(&s->out, row);
    mp_broadcast(&b, arena);
}
