/* Where each row and column of the output lies in the input, with 10 fractional bits. */
typedef struct {
    mp_tensor in, out;
    const int32_t *rows, *columns;
    int32_t batch, height, width, depth, out_height, out_width;
} mp_resize;


MP_INLINE void mp_resize_all(const mp_resize *given, int8_t *arena, int interpolates)
{
    const mp_resize r = *given;
    const int8_t *in = mp_input(&r.in, arena);
    const int32_t bits = r.in.bits, size = bits >> 3;
    int8_t *out = arena + r.out.offset;
    for (int32_t n = 0, place = 0; n < r.batch; n++) {
        for (int32_t row = 0; row < r.out_height; row++) {
            const int32_t y = r.rows[row] & 1023, top = r.rows[row] >> 10;
            const int32_t below = y ? (top + 1 < r.height ? 1 : -top) * r.width * r.depth : 0;
            for (int32_t column = 0; column < r.out_width; column++, place += r.depth) {
                const int32_t x = r.columns[column] & 1023, beside = x ? r.depth : 0;
                int32_t at = (n * r.height + top) * r.width;
                at = (at + (r.columns[column] >> 10)) * r.depth;
                if (!interpolates && size) {
                    memcpy(out + place * size, in + at * size, (size_t)(r.depth * size));
                    continue;
                }
                for (int32_t channel = 0; channel < r.depth; channel++, at++) {
                    int32_t code = mp_load(in, bits, at);
                    if (interpolates) {
                        int64_t sum = code * (1024 - x) + mp_load(in, bits, at + beside) * x;
                        int32_t lower = mp_load(in, bits, at + below) * (1024 - x);
                        lower += mp_load(in, bits, at + below + beside) * x;
                        sum = sum * (1024 - y) + (int64_t)lower * y;
                        code = (int32_t)((sum + (1 << 19) - (sum < 0)) >> 20);
                    }
                    mp_store(out, bits, place + channel, code);
                }
            }
        }
    }
}


MP_KERNEL void mp_resize_nearest(const mp_resize *r, int8_t *arena) { mp_resize_all(r, arena, 0); }


MP_KERNEL void mp_resize_linear(const mp_resize *r, int8_t *arena) { mp_resize_all(r, arena, 1); }


/* The ring is then the picture, in which the first row follows the last. */
MP_INLINE mp_resize mp_resize_row(const mp_stage *s, int32_t row, int32_t *place)
{
    mp_resize r = *(const mp_resize *)s->call;
    *place = (int32_t)((uint32_t)r.rows[row] % ((uint32_t)s->in.rows << 10));
    r.in.offset = s->in.offset, r.out.offset = mp_row_offset(&s->out, row);
    r.rows = place, r.height = s->in.rows, r.out_height = 1;
    return r;
}


MP_KERNEL void mp_resize_nearest_row(const mp_stage *s, int32_t row, int8_t *arena)
{
    int32_t place;
    const mp_resize r = mp_resize_row(s, row, &place);
    mp_resize_nearest(&r, arena);
}


MP_KERNEL void mp_resize_linear_row(const mp_stage *s, int32_t row, int8_t *arena)
{
    int32_t place;
    const mp_resize r = mp_resize_row(s, row, &place);
    mp_resize_linear(&r, arena);
}
