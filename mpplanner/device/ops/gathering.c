/* Blocks of `inner` codes, chosen from each run of `length` blocks. An index is kept in range. */
typedef struct {
    mp_tensor in, indices, out;
    int32_t outer, length, count, inner;
} mp_taking;


MP_KERNEL void mp_take(const mp_taking *t, int8_t *arena)
{
    const int8_t *in = mp_input(&t->in, arena);
    const mp_int *indices = (const mp_int *)(const void *)mp_input(&t->indices, arena);
    int8_t *out = arena + t->out.offset;
    const int32_t bits = t->out.bits, size = bits >> 3, inner = t->inner;
    for (int32_t run = 0, place = 0; run < t->outer; run++) {
        for (int32_t at = 0; at < t->count; at++, place += inner) {
            const int32_t index = mp_min(mp_max(indices[at], 0), t->length - 1);
            const int32_t first = (run * t->length + index) * inner;
            if (bits == 32 || (size && inner > 3)) {
                memcpy(out + place * size, in + first * size, (size_t)(inner * size));
            } else {
                for (int32_t n = 0; n < inner; n++)
                    mp_store(out, bits, place + n, mp_load(in, bits, first + n));
            }
        }
    }
}


/* The table is a stream of codes, low bits first. A row's scale is its factor * 2 ** -down steps. */
typedef struct {
    mp_tensor in, out;
    const void *table;
    const uint16_t *factors;
    mp_saturation range;
    int32_t bits, down, rows, width, count;
} mp_embedding;


MP_KERNEL void mp_embed(const mp_embedding *given, int8_t *arena)
{
    const mp_embedding e = *given;
    const mp_int *indices = (const mp_int *)(const void *)mp_input(&e.in, arena);
    const uint8_t *table = (const uint8_t *)e.table;
    for (int32_t at = 0, place = 0; at < e.count; at++) {
        const int32_t row = mp_min(mp_max(indices[at], 0), e.rows - 1), factor = e.factors[row];
        uint32_t bit = (uint32_t)(row * e.width) * (uint32_t)e.bits;
        for (int32_t left = e.width; left--; bit += (uint32_t)e.bits) {
            const uint32_t pair = (uint32_t)(table[bit >> 3] | table[(bit >> 3) + 1] << 8);
            const int32_t code = (int32_t)(pair >> (bit & 7) << (32 - e.bits)) >> (32 - e.bits);
            const int32_t steps = mp_shift_down(code * factor, e.down);
            mp_store(arena + e.out.offset, e.out.bits, place++, mp_saturate(steps, e.range));
        }
    }
}
