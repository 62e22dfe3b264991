/* The gate at 513 places, and the factor from a product to the output: mantissa >> shift. */
typedef struct {
    const int16_t *gates;
    int32_t mantissa, shift, in_zero_point;
} mp_gate_table;


/* The input times a gate, from a table along which each channel moves at its own pace.
 * If the function levels off, `bounds` has each channel's lowest and highest code. */
typedef struct {
    mp_tensor in, out;
    mp_gate_table table;
    const int32_t *paces;
    const int16_t *bounds;
    mp_saturation range;
    int32_t is_tabulated, pixels, channels;
} mp_gating;


/* In steps of the output. The product with the gate is first rounded to 16 bits. */
MP_INLINE int32_t mp_gated(mp_gate_table table, int32_t code, int32_t pace, int32_t bits)
{
    int32_t steps = code - table.in_zero_point;
    const int32_t dropped = mp_min(bits, 15);
    int32_t place = bits == 16 ? (int32_t)((int64_t)steps * pace >> 16) : steps * pace >> bits;
#if MP_DSP
    __asm__("ssat %0, #16, %0" : "+r"(place));
#else
    place = mp_min(mp_max(place, -32768), 32767);
#endif
    steps = (steps * mp_interpolate(table.gates, place) + (INT32_C(1) << dropped >> 1)) >> dropped;
    return (steps * table.mantissa + (INT32_C(1) << table.shift >> 1)) >> table.shift;
}


MP_INLINE mp_saturation mp_gated_range(const mp_gating *g, int32_t channel)
{
    mp_saturation range = g->range;
    if (g->bounds) range.lowest = g->bounds[2 * channel], range.highest = g->bounds[2 * channel + 1];
    return range;
}


MP_KERNEL void mp_gate(const mp_gating *g, int8_t *arena)
{
    const mp_gate_table table = g->table;
    const int32_t bits = g->in.bits, out_bits = g->out.bits, channels = g->channels;
    const int8_t *in = mp_input(&g->in, arena);
    int8_t *out = arena + g->out.offset;
    for (int32_t channel = 0; channel < channels; channel++) {
        const mp_saturation range = mp_gated_range(g, channel);
        const int32_t pace = g->paces[channel], end = g->pixels * channels;
        for (int32_t at = channel; at < end; at += channels) {
            const int32_t steps = mp_gated(table, mp_load(in, bits, at), pace, bits);
            mp_store(out, out_bits, at, mp_saturate(steps, range));
        }
    }
}


/* In place, on one channel's codes, which lie `stride` apart. */
MP_KERNEL void mp_gate_channel(const mp_gating *g, int32_t channel, int8_t *codes, int32_t count,
                               int32_t stride)
{
    const mp_gate_table table = g->table;
    const mp_saturation range = mp_gated_range(g, channel);
    const int32_t pace = g->paces[channel];
    for (int32_t at = (count - 1) * stride; at >= 0; at -= stride)
        codes[at] = (int8_t)mp_saturate(mp_gated(table, codes[at], pace, 8), range);
}


/* From 8 bits to 8. If `is_tabulated`, each channel's 256 results are worked out first. */
MP_KERNEL void mp_gate_8(const mp_gating *g, int8_t *arena)
{
    const int32_t pixels = g->pixels, channels = g->channels;
    const int8_t *in = mp_input(&g->in, arena);
    int8_t *out = arena + g->out.offset, table[256];
    if (in != out) memcpy(out, in, (size_t)(pixels * channels));
    for (int32_t channel = 0; channel < channels; channel++, out++) {
        if (!g->is_tabulated) {
            mp_gate_channel(g, channel, out, pixels, channels);
            continue;
        }
        for (int32_t code = -128; code < 128; code++) table[code + 128] = (int8_t)code;
        mp_gate_channel(g, channel, table, 256, 1);
        for (int32_t at = (pixels - 1) * channels; at >= 0; at -= channels)
            out[at] = (table + 128)[out[at]];
    }
}


MP_INLINE mp_gating mp_gating_row(const mp_stage *s, int32_t row)
{
    mp_gating g = *(const mp_gating *)s->call;
    g.in.offset = mp_row_offset(&s->in, row), g.out.offset = mp_row_offset(&s->out, row);
    return g;
}


MP_KERNEL void mp_gate_row(const mp_stage *s, int32_t row, int8_t *arena)
{
    const mp_gating g = mp_gating_row(s, row);
    mp_gate(&g, arena);
}


MP_KERNEL void mp_gate_8_row(const mp_stage *s, int32_t row, int8_t *arena)
{
    const mp_gating g = mp_gating_row(s, row);
    mp_gate_8(&g, arena);
}
