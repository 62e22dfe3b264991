/* Without values, a state is filled with `zeros`: a word of its zero point. */
typedef struct {
    const uint8_t *values;
    mp_tensor out;
    int32_t zeros, bytes;
} mp_state;


MP_KERNEL void mp_reset_state(const mp_state *s, int8_t *arena)
{
    uint8_t *out = (uint8_t *)arena + s->out.offset;
    for (int32_t at = 0; at < s->bytes; at++)
        out[at] = s->values ? s->values[at] : (uint8_t)((uint32_t)s->zeros >> 8 * (at & 3));
}


/* Each row loses its first `step` codes, and ends with as many of the newest. */
typedef struct {
    mp_tensor in, newest, out;
    int32_t rows, length, step;
} mp_history;


/* Forwards, so that `from` may lie a little above `to`. */
MP_KERNEL void mp_move_down(int8_t *to, const int8_t *from, int32_t bytes)
{
    const int8_t *end = from + bytes;
    if (!(((uintptr_t)to | (uintptr_t)from) & 3)) {
        for (; end - from >= 8; from += 8, to += 8) {
            const mp_word *words = (const mp_word *)(const void *)from;
            const uint32_t first = words[0], second = words[1];
            ((mp_word *)(void *)to)[0] = first, ((mp_word *)(void *)to)[1] = second;
        }
    }
    while (from != end) *to++ = *from++;
}


MP_KERNEL void mp_shift(const mp_history *h, int8_t *arena)
{
    const int32_t length = h->length * (h->out.bits >> 3), step = h->step * (h->out.bits >> 3);
    const int8_t *in = arena + h->in.offset, *newest = mp_input(&h->newest, arena);
    int8_t *out = arena + h->out.offset;
    for (int32_t row = 0; row < h->rows; row++, in += length, out += length, newest += step) {
        mp_move_down(out, in + step, length - step);
        mp_move_down(out + length - step, newest, step);
    }
}


MP_KERNEL void mp_shift_nibbles(const mp_history *h, int8_t *arena)
{
    const int8_t *in = arena + h->in.offset, *newest = mp_input(&h->newest, arena);
    int8_t *out = arena + h->out.offset;
    for (int32_t row = 0, at = 0, taken = 0; row < h->rows; row++) {
        for (int32_t n = h->step; n < h->length; n++, at++)
            mp_store(out, 4, at, mp_load(in, 4, at + h->step));
        for (int32_t n = 0; n < h->step; n++) mp_store(out, 4, at++, mp_load(newest, 4, taken++));
    }
}
