/* Makes `count` channels' rows of an mp_requantization, from the channel `first` on. */
typedef void mp_expander(const uint32_t *records, int32_t first, int32_t count, mp_int *channels,
                         int8_t *shifts);


/* A word for each channel. From the top: 14 bits of bias, 4 of its exponent, 5 of shift, and 9 of
 * mantissa. */
MP_KERNEL void mp_expand_words(const uint32_t *records, int32_t first, int32_t count,
                               mp_int *channels, int8_t *shifts)
{
    for (records += first; count--; channels += 2) {
        const uint32_t record = *records++;
        const int32_t shift = (int32_t)(record >> 9 & 31) - 7;
        const int32_t up = (int32_t)(record >> 14 & 15) + mp_max(shift - 12, 0);
        channels[0] = (int32_t)((uint32_t)((int32_t)record >> 18) << up);
        channels[1] = (int32_t)(record << 22 | 0x80000000);
        *shifts++ = (int8_t)shift;
    }
}


/* Without loss. A row has 2 or 3 words and a shift. First come that number and each one's bits, a
 * byte each, in two words; then each one's least value; then what each channel adds to those. */
MP_KERNEL void mp_expand_fields(const uint32_t *records, int32_t first, int32_t count,
                                mp_int *channels, int8_t *shifts)
{
    const uint8_t *widths = (const uint8_t *)records + 4;
    const uint32_t words = records[0], *fields = records + 3 + words;
    uint32_t at = (uint32_t)first * (uint32_t)(widths[0] + widths[1] + widths[2] + widths[3]);
    while (count--) {
        for (uint32_t column = 0; column <= words; at += widths[column++]) {
            const uint32_t bits = widths[column], used = at & 31;
            uint32_t value = bits ? fields[at >> 5] >> used : 0;
            if (used + bits > 32) value |= fields[(at >> 5) + 1] << (32 - used);
            value = (bits < 32 ? value & ((UINT32_C(1) << bits) - 1) : value) + records[2 + column];
            if (column == words) *shifts++ = (int8_t)value;
            else *channels++ = (int32_t)(value << (column + 1 == words));
        }
    }
}


/* A layer with coded weights: its `weights` are the stream, and its `channels` the records. At
 * `scratch` lie the decoder's slots, and then the rows of `chunk` channels, a multiple of four. */
typedef struct {
    mp_expander *expand;
    int32_t scratch, chunk;
} mp_coding;


MP_KERNEL void mp_expand(const mp_coding *coding, const int32_t *records, int32_t first,
                         int32_t count, mp_requantization *r, int8_t *arena)
{
    mp_int *channels = (mp_int *)(void *)(arena + coding->scratch) + 256;
    int8_t *shifts = (int8_t *)(channels + r->words * coding->chunk);
    coding->expand((const uint32_t *)records, first, count, channels, shifts);
    r->channels = channels, r->shifts = shifts;
}


/* The fast kernels take no factor of a half or more. So such a channel is doubled until its factor
 * is below that: here its row, and by the result its weights. */
MP_INLINE int32_t mp_made_plain(const mp_requantization *r, int32_t channel)
{
    const int32_t times = 1 - r->shifts[channel];
    if (times <= 0) return 0;
    ((mp_int *)(uintptr_t)r->channels)[2 * channel] *= 1 << times;
    ((int8_t *)(uintptr_t)r->shifts)[channel] = 1;
    return times;
}


MP_INLINE void mp_double(int8_t *weights, int32_t count, int32_t step, int32_t times)
{
    for (int32_t at = 0; at < count * step; at += step)
        weights[at] = (int8_t)(weights[at] * (1 << times));
}


/* Signed numbers, seven bits to a byte and high ones first. The top bit of a byte says that more follow. */
MP_KERNEL const uint8_t *mp_read_numbers(const uint8_t *bytes, void *numbers, int32_t count)
{
    for (mp_int *next = (mp_int *)numbers; count--;) {
        int32_t number = ((*bytes & 127) ^ 64) - 64;
        while (*bytes++ > 127) number = number * 128 + (*bytes & 127);
        *next++ = number;
    }
    return bytes;
}
