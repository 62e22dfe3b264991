/* The data is (batches, runs, groups, length). Each group of a batch is normalized by itself.
 * Codes are first given 20 bits, and `epsilon` is in squares of those steps. A normalized value has
 * 16 fractional bits, and 8 are left once its gain is applied; an offset has as many. */
typedef struct {
    mp_tensor in, out;
    const int32_t *gains, *offsets;
    mp_saturation range;
    int32_t zero_point, centres, epsilon, epsilon_up, down, batches, runs, groups, length;
} mp_normalization;


/* Of a number from 2 ** 30 up: 2 ** 31 over its root, each rounded down. */
MP_INLINE int32_t mp_inverse_root(uint32_t value)
{
    uint32_t root = 0;
    for (uint32_t bit = 0x8000; bit; bit >>= 1) {
        if ((root + bit) * (root + bit) <= value) root += bit;
    }
    return (int32_t)(UINT32_C(0x80000000) / root);
}


MP_KERNEL void mp_normalize(const mp_normalization *given, int8_t *arena)
{
    const mp_normalization n = *given;
    const int8_t *in = mp_input(&n.in, arena);
    const int32_t bits = n.in.bits, unit = INT32_C(1) << (20 - bits), step = n.groups * n.length;
    const uint32_t count = (uint32_t)(n.runs * n.length);
    for (int32_t row = 0; row < n.batches * n.groups; row++) {
        const int32_t group = row % n.groups, own = group * n.length;
        const int32_t first = (row - group) * n.runs * n.length + own, end = first + n.runs * step;
        int32_t mean = n.zero_point * unit, down = 15;
        uint64_t sum = 0;
        for (int32_t run = first; n.centres && run < end; run += step) {
            for (int32_t at = run; at < run + n.length; at++)
                sum += (uint32_t)(mp_load(in, bits, at) * unit + (INT32_C(1) << 19));
        }
        if (n.centres) mean = (int32_t)((sum + count / 2) / count) - (INT32_C(1) << 19);
        sum = 0;
        for (int32_t run = first; run < end; run += step) {
            for (int32_t at = run; at < run + n.length; at++) {
                const int32_t away = mp_load(in, bits, at) * unit - mean;
                sum += (uint64_t)((int64_t)away * away);
            }
        }
        sum = sum / count + ((uint64_t)n.epsilon << n.epsilon_up);
        for (; sum >> 32; sum >>= 2) down++;
        for (; !(sum >> 30); sum <<= 2) down--;
        const int32_t inverse = mp_inverse_root((uint32_t)sum);
        for (int32_t run = first; run < end; run += step) {
            for (int32_t at = 0; at < n.length; at++) {
                const int32_t away = mp_load(in, bits, run + at) * unit - mean;
                const int32_t value = (int32_t)((int64_t)away * inverse >> down);
                int64_t steps = ((int64_t)value * n.gains[own + at] >> n.down) + n.offsets[own + at];
                steps = steps < -(1 << 25) ? -(1 << 25) : steps > 1 << 25 ? 1 << 25 : steps;
                const int32_t code = mp_saturate(((int32_t)steps + 128) >> 8, n.range);
                mp_store(arena + n.out.offset, n.out.bits, run + at, code);
            }
        }
    }
}
