/* Each unit sums `rank` filters, and each filter has `memory` codes of history. */
typedef struct {
    mp_dense features;
    mp_tensor times, history, out;
    const int32_t *bias;
    mp_factor factor;
    mp_saturation range;
    int32_t zero_point, batches, units, rank, memory;
} mp_svdf;


/* It moves one filter's history on as it sums it. */
MP_INLINE int32_t mp_filter_history(int8_t *history, const int8_t *times, int32_t memory,
                                    int32_t newest, int32_t zero_point, int32_t bits)
{
    uint32_t sum = 0;
    for (int32_t at = 0; at < memory - 1; at++) {
        const int32_t code = mp_load(history, bits, at + 1);
        mp_store(history, bits, at, code);
        sum += (uint32_t)(code - zero_point) * (uint32_t)mp_load(times, bits, at);
    }
    mp_store(history, bits, memory - 1, newest + zero_point);
    newest = mp_load(history, bits, memory - 1) - zero_point;
    return (int32_t)(sum + (uint32_t)newest * (uint32_t)mp_load(times, bits, memory - 1));
}


MP_KERNEL void mp_run_svdf(const mp_svdf *s, int8_t *arena)
{
    const int32_t memory = s->memory, zero = s->zero_point, bytes = memory * (s->history.bits >> 3);
    int8_t *history = arena + s->history.offset, *out = arena + s->out.offset;
    mp_dense d = s->features;
    for (int32_t batch = 0; batch < s->batches; batch++, d.in.offset += d.depth) {
        const mp_short *newest = (const mp_short *)(void *)(arena + d.out.offset);
        const int8_t *times = (const int8_t *)s->times.constant;
        mp_multiply_dense(&d, arena);
        for (int32_t unit = 0; unit < s->units; unit++) {
            int32_t sum = s->bias[unit];
            for (int32_t left = s->rank; left--; history += bytes, times += bytes, newest++) {
                sum = mp_plus(sum, s->history.bits == 8
                                       ? mp_filter_history(history, times, memory, *newest, zero, 8)
                                       : mp_filter_history(history, times, memory, *newest, zero, 16));
            }
            *out++ = (int8_t)mp_saturate(mp_times(sum, s->factor), s->range);
        }
    }
}
