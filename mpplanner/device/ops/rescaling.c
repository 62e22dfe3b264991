typedef struct {
    mp_tensor in, out;
    const void *table;
    int32_t count;
} mp_lookup;


/* From 8 bits to 8. The table is by the input's byte, so either may be unsigned. */
MP_KERNEL void mp_look_up_8(const mp_lookup *l, int8_t *arena)
{
    const uint8_t *in = (const uint8_t *)mp_input(&l->in, arena), *end = in + l->count;
    const int8_t *table = (const int8_t *)l->table;
    int8_t *out = arena + l->out.offset;
    for (; end - in >= 4; in += 4, out += 4) {
        const int8_t a = table[in[0]], b = table[in[1]], c = table[in[2]], d = table[in[3]];
        out[0] = a, out[1] = b, out[2] = c, out[3] = d;
    }
    while (in != end) *out++ = table[*in++];
}


/* An input of 16 bits is interpolated. Otherwise the table is by the input's own bits. */
MP_KERNEL void mp_look_up(const mp_lookup *l, int8_t *arena)
{
    const int8_t *in = mp_input(&l->in, arena);
    const int16_t *table = (const int16_t *)l->table;
    const int32_t bits = l->in.bits, out_bits = l->out.bits, count = l->count;
    int8_t *out = arena + l->out.offset;
    for (int32_t at = 0; at < count; at++) {
        int32_t code = mp_load(in, bits, at);
        code = bits == 16 ? mp_interpolate(table, code) : table[code & ((1 << bits) - 1)];
        mp_store(out, out_bits, at, code);
    }
}


typedef struct {
    mp_tensor in, out;
    mp_factor above, below;
    mp_saturation range;
    int32_t zero_point, sign, count;
} mp_slopes;


MP_KERNEL void mp_two_slopes(const mp_slopes *given, int8_t *arena)
{
    const mp_slopes s = *given;
    const int8_t *in = mp_input(&s.in, arena);
    for (int32_t at = 0; at < s.count; at++) {
        int32_t steps = mp_load(in, 16, at) - s.zero_point;
        steps = steps >= 0 ? mp_times(steps, s.above) : mp_times(steps * s.sign, s.below);
        mp_store(arena + s.out.offset, s.out.bits, at, mp_saturate(steps, s.range));
    }
}


/* To 32 bits, with one slope. */
MP_KERNEL void mp_quantize_words(const mp_slopes *s, int8_t *arena)
{
    const int8_t *in = mp_input(&s->in, arena);
    mp_int *out = (mp_int *)(void *)(arena + s->out.offset);
    for (int32_t at = 0; at < s->count; at++) {
        const int32_t steps = mp_times(mp_load(in, s->in.bits, at) - s->zero_point, s->above);
        out[at] = mp_plus(steps, s->range.zero_point);
    }
}


typedef struct {
    mp_tensor in, out;
    mp_saturation range;
    float scale;
    int32_t count;
} mp_conversion;


/* Ties go away from zero, and what is not a number gives zero. */
MP_KERNEL void mp_quantize(const mp_conversion *c, int8_t *arena)
{
    const mp_float *in = (const mp_float *)(const void *)mp_input(&c->in, arena);
    for (int32_t at = 0; at < c->count; at++) {
        const float real = in[at] / c->scale;
        int32_t halves = real > 1e5f ? 200000 : real > -1e5f ? (int32_t)(real + real) : -200000;
        if (!(real <= real)) halves = 0;
        halves = (halves + (halves > 0 ? 1 : -1)) / 2;
        mp_store(arena + c->out.offset, c->out.bits, at, mp_saturate(halves, c->range));
    }
}


/* `range` is the input's, which is unsigned if it begins at 0. */
/* The bits of the float nearest to steps * scale, with no FPU and in about the same time for any
 * code. The scale is a normal number. */
MP_INLINE uint32_t mp_scaled(int32_t steps, uint32_t scale)
{
    const uint32_t mantissa = (scale & 0x7FFFFF) | 0x800000;
    uint32_t size = (uint32_t)(steps < 0 ? -steps : steps), exponent = (scale >> 23) + 14;
    for (uint32_t by = 8; by; by >>= 1) { /* until it has 16 bits */
        const uint32_t shift = size >> (16 - by) ? 0 : by;
        size <<= shift, exponent -= shift;
    }
    const uint32_t low = size * (mantissa & 255);
    uint32_t top = (size * (mantissa >> 8) + (low >> 8)) | ((low & 255) != 0);
    const uint32_t carry = top >> 31;
    top = top >> carry | (top & 1);
    top = ((exponent + carry) << 23) + ((top + 63 + (top >> 7 & 1)) >> 7); /* ties go to even */
    return (top | ((uint32_t)steps & 0x80000000)) & (0 - (size >> 15));
}


MP_KERNEL void mp_dequantize(const mp_conversion *c, int8_t *arena)
{
    const int8_t *in = mp_input(&c->in, arena);
    mp_word *out = (mp_word *)(void *)(arena + c->out.offset);
    uint32_t scale;
    memcpy(&scale, &c->scale, 4);
    for (int32_t at = 0; at < c->count; at++) {
        int32_t code = mp_load(in, c->in.bits, at) & (c->range.lowest ? -1 : 255);
        out[at] = mp_scaled(code - c->range.zero_point, scale);
    }
}


MP_INLINE mp_lookup mp_lookup_row(const mp_stage *s, int32_t row)
{
    mp_lookup l = *(const mp_lookup *)s->call;
    l.in.offset = mp_row_offset(&s->in, row), l.out.offset = mp_row_offset(&s->out, row);
    return l;
}


MP_KERNEL void mp_look_up_8_row(const mp_stage *s, int32_t row, int8_t *arena)
{
    const mp_lookup l = mp_lookup_row(s, row);
    mp_look_up_8(&l, arena);
}


MP_KERNEL void mp_look_up_row(const mp_stage *s, int32_t row, int8_t *arena)
{
    const mp_lookup l = mp_lookup_row(s, row);
    mp_look_up(&l, arena);
}


/* For a function that is steep near zero. Each sign has 353 knots: one for every code below 64, and
 * then 32 for each octave. */
MP_KERNEL void mp_look_up_octaves(const mp_lookup *l, int8_t *arena)
{
    const int8_t *in = mp_input(&l->in, arena);
    for (int32_t at = 0; at < l->count; at++) {
        const int32_t code = mp_load(in, 16, at), size = mp_min(code < 0 ? -code : code, 32767);
        int32_t shift = 0;
        while (size >> shift >= 64) shift++;
        const int16_t *knot = (const int16_t *)l->table + (code < 0) * 353 + 32 * shift + (size >> shift);
        const int32_t rise = (knot[1] - knot[0]) * (size & ((1 << shift) - 1));
        mp_store(arena + l->out.offset, l->out.bits, at, knot[0] + ((rise + (1 << shift >> 1)) >> shift));
    }
}


typedef struct {
    mp_tensor in, out;
    int32_t to_float, count;
} mp_casting;


/* Between int32 and float, towards zero. What is not a number gives the least result. */
MP_KERNEL void mp_cast(const mp_casting *c, int8_t *arena)
{
    const void *in = mp_input(&c->in, arena);
    void *out = arena + c->out.offset;
    for (int32_t at = 0; at < c->count; at++) {
        if (c->to_float) {
            ((mp_float *)out)[at] = (float)((const mp_int *)in)[at];
        } else {
            const float x = ((const mp_float *)in)[at];
            ((mp_int *)out)[at] = (int32_t)(x > 2e9f ? 2e9f : x > -2e9f ? x : -2e9f);
        }
    }
}
