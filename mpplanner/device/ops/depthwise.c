/* For each output pixel, a table in scratch says where each tap's input pixel is, once `moved`. */
typedef struct mp_depthwise {
    mp_tensor in, out;
    mp_window window;
    mp_requantization requantization;
    const uint32_t *weights;
    void (*pixel)(const struct mp_depthwise *, int8_t *, const int8_t *, const mp_int *, int32_t,
                  int32_t);
    mp_unpacker *unpack;
    int32_t weight_bits, words, zero_point, taps, padding, unpacked;
} mp_depthwise;


/* From 8 bits to 8, with as many outputs as inputs, four channels at a time. Two taps have two
 * words of weights, of channels 0, 1, 0, 1 and 2, 3, 2, 3; a last odd tap has one. It may read
 * three bytes beyond a pixel. */
MP_KERNEL void mp_sum_taps(const mp_depthwise *d, const int8_t *in, const int8_t *w,
                           const mp_int *taps, int8_t *out)
{
    const mp_requantization *r = &d->requantization;
    const int32_t channels = d->window.channels, count = d->window.rows * d->window.columns;
    for (int32_t at = 0; at < channels; at++) {
        const int8_t *x = in + at, *own = w + (at & ~3) * count;
        const int8_t *weight = own + (at & 1) + (at & 2) * 2;
        const mp_int *tap = taps;
        int32_t sum = count & 1 ? x[taps[count - 1]] * own[4 * count - 4 + (at & 3)] : 0;
        for (const mp_int *end = taps + (count & ~1); tap != end; tap += 2, weight += 8)
            sum += x[tap[0]] * weight[0] + x[tap[1]] * weight[2];
        if (!r->is_plain) out[at] = (int8_t)mp_requantize(r, at, sum);
        else out[at] = mp_requantize_plain(mp_plus(sum, r->channels[2 * at]), r->channels[2 * at + 1],
                                           r->shifts[at], r->range.zero_point);
    }
}


#if MP_DSP
/* r0 is the input, r1 the taps, r2 the weights, r3 to r6 the sums, and lr the output. */
typedef struct {
    const int32_t *channels;
    const int8_t *shifts;
    int32_t zero_point;
    int8_t *out, *end;
    const mp_int *taps, *last_pair, *last;
} mp_taps;
#define MP_BEGIN_FOUR \
    "push {r4-r11, lr}\n ldm r1, {r3-r10}\n push {r3-r10}\n mov lr, r6\n" \
    "1: ldr r7, [sp]\n ldr r1, [sp, #20]\n" \
    "ldr r3, [r7]\n ldr r4, [r7, #8]\n ldr r5, [r7, #16]\n ldr r6, [r7, #24]\n"
#define MP_TWO_TAPS \
    "ldr r7, [r1], #4\n ldr r8, [r1], #4\n ldr r10, [r2], #4\n ldr r11, [r2], #4\n" \
    "ldr r7, [r0, r7]\n ldr r8, [r0, r8]\n pkhbt r9, r7, r8, lsl #16\n pkhtb r8, r8, r7, asr #16\n" \
    "sxtb16 r7, r9\n sxtb16 r12, r10\n smlad r3, r7, r12, r3\n" \
    "sxtb16 r7, r9, ror #8\n sxtb16 r12, r10, ror #8\n smlad r4, r7, r12, r4\n" \
    "sxtb16 r7, r8\n sxtb16 r12, r11\n smlad r5, r7, r12, r5\n" \
    "sxtb16 r7, r8, ror #8\n sxtb16 r12, r11, ror #8\n smlad r6, r7, r12, r6\n"
#define MP_ONE_TAP \
    "ldr r8, [r1]\n ldr r10, [r2], #4\n ldr r8, [r0, r8]\n" \
    "sxtb16 r7, r8\n sxtb16 r12, r10\n smlabb r3, r7, r12, r3\n smlatt r5, r7, r12, r5\n" \
    "sxtb16 r7, r8, ror #8\n sxtb16 r12, r10, ror #8\n" \
    "smlabb r4, r7, r12, r4\n smlatt r6, r7, r12, r6\n"
#define MP_END_FOUR \
    "ldr r7, [sp]\n ldr r1, [sp, #4]\n ldr r8, [r7, #4]\n ldr r9, [r7, #12]\n" \
    "ldr r10, [r7, #20]\n ldr r11, [r7, #28]\n ldr r12, [r1], #4\n" \
    "add r7, r7, #32\n str r7, [sp]\n str r1, [sp, #4]\n ldr r7, [sp, #8]\n ldr r1, [sp, #16]\n" \
    MP_REQUANTIZE("r3", "r8", "r12", "r7") "lsr r12, r12, #8\n" \
    MP_REQUANTIZE("r4", "r9", "r12", "r7") "lsr r12, r12, #8\n" \
    MP_REQUANTIZE("r5", "r10", "r12", "r7") "lsr r12, r12, #8\n" \
    MP_REQUANTIZE("r6", "r11", "r12", "r7") \
    "add r0, r0, #4\n add lr, lr, #4\n subs r1, r1, lr\n strb r3, [lr, #-4]\n blt 8f\n" \
    "strb r4, [lr, #-3]\n strb r5, [lr, #-2]\n strb r6, [lr, #-1]\n bne 1b\n" \
    "9: add sp, #32\n pop {r4-r11, pc}\n" \
    "8: cmn r1, #2\n blt 9b\n strb r4, [lr, #-3]\n beq 9b\n strb r5, [lr, #-2]\n b 9b\n"
#endif


#if MP_DSP
MP_ASSEMBLY void mp_sum_nine_taps(MP_UNUSED const int8_t *in, MP_UNUSED const mp_taps *taps,
                                  MP_UNUSED const int8_t *weights)
{
    __asm__(MP_BEGIN_FOUR MP_TWO_TAPS MP_TWO_TAPS MP_TWO_TAPS MP_TWO_TAPS MP_ONE_TAP MP_END_FOUR);
}
#endif


#if MP_DSP
MP_ASSEMBLY void mp_sum_some_taps(MP_UNUSED const int8_t *in, MP_UNUSED const mp_taps *taps,
                                  MP_UNUSED const int8_t *weights)
{
    __asm__(MP_BEGIN_FOUR "b 3f\n 2:\n" MP_TWO_TAPS
            "3: ldr r7, [sp, #24]\n cmp r1, r7\n bne 2b\n ldr r7, [sp, #28]\n cmp r1, r7\n beq 4f\n"
            MP_ONE_TAP "4:\n" MP_END_FOUR);
}
#endif


#if MP_DSP
MP_INLINE mp_taps mp_taps_of(const mp_depthwise *d, const mp_int *taps, int32_t count, int8_t *out)
{
    const mp_requantization *r = &d->requantization;
    const mp_taps all = {r->channels, r->shifts, r->range.zero_point, out, out + d->window.channels,
                         taps, taps + (count & ~1), taps + count};
    return all;
}
#endif


MP_KERNEL void mp_nine_taps(const mp_depthwise *d, int8_t *arena, const int8_t *weights,
                            const mp_int *taps, int32_t moved, int32_t place)
{
    int8_t *in = arena + d->in.offset + moved, *out = arena + d->out.offset + place;
#if MP_DSP
    const mp_taps all = mp_taps_of(d, taps, 9, out);
    if (d->requantization.is_plain) mp_sum_nine_taps(in, &all, weights);
    else
#endif
    mp_sum_taps(d, in, weights, taps, out);
}


MP_KERNEL void mp_some_taps(const mp_depthwise *d, int8_t *arena, const int8_t *weights,
                            const mp_int *taps, int32_t moved, int32_t place)
{
    int8_t *in = arena + d->in.offset + moved, *out = arena + d->out.offset + place;
#if MP_DSP
    const mp_taps all = mp_taps_of(d, taps, d->window.rows * d->window.columns, out);
    if (d->requantization.is_plain) mp_sum_some_taps(in, &all, weights);
    else
#endif
    mp_sum_taps(d, in, weights, taps, out);
}


/* Between any widths, with any number of outputs for an input. Weights are by channel. */
MP_KERNEL void mp_any_taps(const mp_depthwise *d, int8_t *arena, const int8_t *weights,
                           const mp_int *taps, int32_t moved, int32_t place)
{
    const mp_window *w = &d->window;
    const int32_t bits = d->in.bits, count = w->rows * w->columns;
    const int8_t *in = arena + d->in.offset;
    for (int32_t channel = 0, from = moved, share = 0; channel < w->channels; channel++) {
        int64_t sum = 0;
        if (bits == 16) {
            for (int32_t tap = 0; tap < count; tap++)
                sum += mp_load(in, 16, taps[tap] + from) * *weights++;
        } else {
            for (int32_t tap = 0; tap < count; tap++)
                sum += mp_load(in, bits, taps[tap] + from) * *weights++;
        }
        mp_store(arena + d->out.offset, d->out.bits, place + channel,
                 mp_requantize(&d->requantization, channel, sum));
        if ((share += w->depth) == w->channels) from++, share = 0;
    }
}


/* A tap in the padding reads a pixel of zeros in scratch. */
MP_KERNEL void mp_convolve_depthwise(const mp_depthwise *d, int8_t *arena)
{
    const mp_window *w = &d->window;
    const int32_t zeros = (d->padding - d->in.offset) * 8 / d->in.bits;
    const int32_t reach = (w->columns - 1) * w->column_dilation;
    const mp_saturation *range = &d->requantization.range;
    const int8_t *weights = (const int8_t *)d->weights;
    mp_int *taps = (mp_int *)(void *)(arena + d->taps);
    if (d->unpack) {
        d->unpack(d->weights, d->weight_bits, d->words, (mp_word *)(void *)(arena + d->unpacked));
        weights = arena + d->unpacked;
    }
    if (d->padding != d->taps) {
        const uint32_t mask = (UINT32_C(1) << d->in.bits) - 1;
        const uint32_t word = ((uint32_t)d->zero_point & mask) * (UINT32_MAX / mask);
        for (mp_word *at = (mp_word *)(void *)(arena + d->unpacked); (int8_t *)at > arena + d->padding;)
            *--at = word;
    }
    for (int32_t n = 0, place = 0; n < w->batch; n++) {
        for (int32_t row = 0; row < w->out_height; row++) {
            const int32_t top = row * w->row_stride - w->top, first = place;
            const int32_t is_whole = top >= 0 && top + (w->rows - 1) * w->row_dilation < w->height;
            const int32_t step = w->column_stride * w->depth, channels = w->channels;
            for (int32_t left = w->out_width, x = -w->left; left;) {
                /* Pixels that meet no padding share one table. */
                int32_t run = 1;
                if (is_whole && x >= 0 && x + reach < w->width)
                    run = mp_min(left, (w->width - 1 - x - reach) / w->column_stride + 1);
                mp_find_taps(w, n * w->height, top, x, zeros, taps);
                left -= run, x += run * w->column_stride;
                for (int32_t moved = 0; run--; moved += step, place += channels)
                    d->pixel(d, arena, weights, taps, moved, place);
            }
            if (d->out.bits == 8 && range->highest - range->lowest < 255)
                mp_clamp(arena + d->out.offset + first, place - first, range);
        }
    }
}


MP_KERNEL void mp_find_taps(const mp_window *given, int32_t first_row, int32_t y, int32_t x,
                            int32_t zeros, mp_int *taps)
{
    const uint32_t height = (uint32_t)given->height, width = (uint32_t)given->width;
    const int32_t apart = given->column_dilation, end = x + given->columns * apart;
    const int32_t depth = given->depth, down = given->row_dilation;
    for (int32_t rows = given->rows; rows--; y += down) {
        const uint32_t inside = (uint32_t)y < height ? width : 0;
        const int32_t first = (first_row + mp_held_row(given, y)) * (int32_t)width;
        int32_t at = x;
        do *taps++ = (uint32_t)at < inside ? (first + at) * depth : zeros;
        while ((at += apart) != end);
    }
}


MP_KERNEL void mp_convolve_depthwise_row(const mp_stage *s, int32_t row, int8_t *arena)
{
    mp_depthwise d = *(const mp_depthwise *)s->call;
    mp_point_window(s, row, &d.window, &d.in, &d.out);
    mp_convolve_depthwise(&d, arena);
}


/* `by_fours` if the weights lie as for mp_sum_taps, and not by channel. */
typedef struct {
    mp_depthwise layer;
    mp_coding coding;
    int32_t by_fours;
} mp_coded_depthwise;


/* All of it is decoded at once. `d` is a copy of the layer. */
MP_KERNEL void mp_depthwise_decoded(const mp_coded_depthwise *k, mp_depthwise *d, int8_t *arena)
{
    const int32_t channels = d->window.channels, taps = d->window.rows * d->window.columns;
    int8_t *weights = arena + d->unpacked;
    mp_decoder decoder;
    mp_start_decoder(&decoder, d->weights, (mp_word *)(void *)(arena + k->coding.scratch));
    mp_decode((mp_word *)(void *)&decoder, 0, d->words, (mp_word *)(void *)weights);
    mp_expand(&k->coding, d->requantization.channels, 0, channels, &d->requantization, arena);
    for (int32_t at = d->requantization.is_plain * channels; at--;) {
        const int32_t times = mp_made_plain(&d->requantization, at);
        for (int32_t tap = 0; times && tap < taps; tap++) {
            const int32_t paired = 4 * (tap & ~1) + 2 * (tap & 1) + (at & 1) + (at & 2) * 2;
            const int32_t place = (tap | 1) < taps ? paired : 4 * tap + (at & 3);
            mp_double(weights + (k->by_fours ? (at & ~3) * taps + place : at * taps + tap), 1, 1, times);
        }
    }
    d->weights = (const uint32_t *)(void *)weights;
    mp_convolve_depthwise(d, arena);
}


MP_KERNEL void mp_convolve_depthwise_coded(const mp_coded_depthwise *k, int8_t *arena)
{
    mp_depthwise d = k->layer;
    mp_depthwise_decoded(k, &d, arena);
}


MP_KERNEL void mp_convolve_depthwise_coded_row(const mp_stage *s, int32_t row, int8_t *arena)
{
    const mp_coded_depthwise *k = (const mp_coded_depthwise *)s->call;
    mp_depthwise d = k->layer;
    mp_point_window(s, row, &d.window, &d.in, &d.out);
    mp_depthwise_decoded(k, &d, arena);
}
