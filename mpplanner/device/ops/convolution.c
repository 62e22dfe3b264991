/* Three output pixels at a time: their windows are gathered as columns of 16 bits, and multiplied
 * with the weights of two channels at a time.
 *
 * Of four inputs, the first step has 0 and 2, and the second 1 and 3. A step is three words of
 * columns, one pair for each pixel, and one word of weights: channel 0, 1, 0, 1. */
typedef struct mp_convolution {
    mp_tensor in, out;
    mp_window window;
    mp_requantization requantization;
    const uint32_t *weights;
    void (*gather)(const struct mp_convolution *, const int8_t *, int32_t, int32_t, int32_t,
                   mp_word *, int8_t *);
    void (*multiply)(const struct mp_convolution *, const mp_word *, const mp_word *, int32_t,
                     int32_t, int8_t *, const int32_t *);
    mp_unpacker *unpack;
    int32_t weight_bits, steps, groups, group_depth, chunk, zero_point, scratch, unpacked;
    int32_t plain_height, plain_width, row_step; /* where a window's rows lie whole in the input */
    int32_t out_first, out_batch_step, out_row_step, out_pixel_step;
} mp_convolution;


/* Into a column. It may read three bytes beyond the last code, which meet weights of zero. */
MP_INLINE void mp_widen(const int8_t *codes, int32_t count, mp_word *column)
{
#if MP_DSP
    const int8_t *end = codes + count;
    for (; end - codes > 12; codes += 16, column += 24) {
        uint32_t a = mp_four(codes), b = mp_four(codes + 4);
        uint32_t c = mp_four(codes + 8), d = mp_four(codes + 12);
        column[0] = mp_even(a), column[3] = mp_odd(a);
        column[6] = mp_even(b), column[9] = mp_odd(b);
        column[12] = mp_even(c), column[15] = mp_odd(c);
        column[18] = mp_even(d), column[21] = mp_odd(d);
    }
    for (; codes < end; codes += 4, column += 6) {
        uint32_t a = mp_four(codes);
        column[0] = mp_even(a), column[3] = mp_odd(a);
    }
#else
    mp_short *pairs = (mp_short *)column;
    for (const int8_t *end = codes + count; codes < end; codes += 4, pairs += 12)
        pairs[0] = codes[0], pairs[1] = codes[2], pairs[6] = codes[1], pairs[7] = codes[3];
#endif
}


/* A window of one pixel, without padding. `first` is where the picture's group of channels is. */
MP_KERNEL void mp_gather_pixel(const mp_convolution *c, const int8_t *in, int32_t first, int32_t y,
                               int32_t x, mp_word *column, int8_t *patch)
{
    (void)patch;
    mp_widen(in + first + (y * c->window.width + x) * c->window.depth, c->group_depth, column);
}


/* Any window of 8 bits. Unless its pixels are whole words, they are first lined up in `patch`. */
MP_KERNEL void mp_gather_window(const mp_convolution *c, const int8_t *in, int32_t first, int32_t y,
                                int32_t x, mp_word *column, int8_t *patch)
{
    if ((uint32_t)x >= (uint32_t)c->plain_width || (uint32_t)y >= (uint32_t)c->plain_height) {
        mp_gather_by_taps(c, in, first, y, x, column, patch);
        return;
    }
    const int32_t depth = c->group_depth, count = c->window.columns * depth;
    const int32_t all = c->window.rows * count, step = c->row_step, down = c->window.row_dilation;
    in += first + x * depth;
    if (count & 3) {
        for (int32_t at = 0; at < all; at += count, y += down)
            mp_move(patch + at, in + mp_held_row(&c->window, y) * step, count);
        mp_widen(patch, all, column);
    } else {
        for (int32_t at = 0; at < all; at += count, y += down, column += count / 2 * 3)
            mp_widen(in + mp_held_row(&c->window, y) * step, count, column);
    }
}


/* One that meets padding, or whose rows have gaps. */
MP_KERNEL void mp_gather_by_taps(const mp_convolution *c, const int8_t *in, int32_t first,
                                 int32_t y, int32_t x, mp_word *column, int8_t *patch)
{
    const mp_window *w = &c->window;
    const int32_t depth = c->group_depth;
    const int32_t run = w->column_dilation == 1 && depth == w->depth ? w->columns : 1;
    int32_t at = 0;
    for (int32_t rows = w->rows; rows--; y += w->row_dilation) {
        for (int32_t tap = 0, taps; tap < w->columns; tap += taps, at += taps * depth) {
            const int32_t place = x + tap * w->column_dilation;
            const int32_t is_row = y >= 0 && y < w->height;
            if (is_row && place >= 0 && place < w->width) {
                const int8_t *codes = in + first + (mp_held_row(w, y) * w->width + place) * w->depth;
                taps = mp_min(mp_min(run, w->columns - tap), w->width - place);
                if (depth & 3) mp_move(patch + at, codes, taps * depth);
                else mp_widen(codes, taps * depth, column + at / 2 * 3);
            } else {
                const uint32_t zeros = (uint32_t)(uint16_t)c->zero_point * 0x10001;
                taps = !is_row || place > 0 ? w->columns - tap : mp_min(run, -place);
                taps = mp_min(taps, w->columns - tap);
                if (depth & 3) memset(patch + at, (int)c->zero_point, (size_t)(taps * depth));
                else for (int32_t n = at / 2; n < (at + taps * depth) / 2; n++) column[3 * n] = zeros;
            }
        }
    }
    if (depth & 3) mp_widen(patch, at, column);
}


/* It may move three bytes more. */
MP_INLINE void mp_move(int8_t *to, const int8_t *from, int32_t count)
{
#if MP_DSP
    for (int32_t at = 0; at < count; at += 4) ((mp_quad *)(to + at))->bytes = mp_four(from + at);
#else
    while (count--) *to++ = *from++;
#endif
}


/* Any window of any width. */
MP_KERNEL void mp_gather_any(const mp_convolution *c, const int8_t *in, int32_t first, int32_t y,
                             int32_t x, mp_word *column, int8_t *patch)
{
    const mp_window *w = &c->window;
    const int32_t bits = c->in.bits, depth = c->group_depth;
    mp_short *pairs = (mp_short *)column;
    int32_t at = 0;
    (void)patch;
    for (int32_t rows = w->rows; rows--; y += w->row_dilation) {
        for (int32_t tap = 0, place = x; tap < w->columns; tap++, place += w->column_dilation) {
            const int is_inside = y >= 0 && y < w->height && place >= 0 && place < w->width;
            int32_t from = first + (mp_held_row(w, y) * w->width + place) * w->depth;
            const int32_t end = at + depth;
            if (is_inside && bits == 16 && (!(depth & 3) || w->rows * w->columns == 1)) {
                const mp_short *codes = (const mp_short *)(const void *)in + from;
                for (mp_short *to = pairs + 3 * at; at + 4 <= end; at += 4, from += 4) {
                    const int16_t k0 = codes[0], k1 = codes[1], k2 = codes[2], k3 = codes[3];
                    to[0] = k0, to[1] = k2, to[6] = k1, to[7] = k3, to += 12, codes += 4;
                }
            }
            for (; at < end; at++, from++) {
                int32_t code = is_inside ? mp_load(in, bits, from) : c->zero_point;
                pairs[(at >> 2) * 12 + (at & 1) * 6 + (at >> 1 & 1)] = (int16_t)code;
            }
        }
    }
}


/* What becomes of the sums of three pixels. The second and third lie so far from the first,
 * or at 0 if there is none.
 * Without `shifts`, one pair of channels is summed, and `out` takes the six sums as they are. */
typedef struct {
    const int32_t *channels;
    const int8_t *shifts;
    int32_t zero_point;
    void *out;
    ptrdiff_t second, third;
    int8_t *end;
} mp_finishing;


/* `steps` is even. */
#if MP_DSP
#define MP_STEP \
    "ldr r12, [r1], #4\n ldr r9, [r0], #4\n ldr r10, [r0], #4\n ldr r11, [r0], #4\n" \
    "sxtb16 lr, r12\n sxtb16 r12, r12, ror #8\n" \
    "smlad r3, r9, lr, r3\n smlad r4, r10, lr, r4\n smlad r5, r11, lr, r5\n" \
    "smlad r6, r9, r12, r6\n smlad r7, r10, r12, r7\n smlad r8, r11, r12, r8\n"
/* Two steps without the third pixel. */
#define MP_SHORT_STEPS \
    "ldr r12, [r1], #4\n ldr r5, [r1], #4\n ldr r10, [r0, #4]\n ldr r11, [r0, #12]\n" \
    "ldr r8, [r0, #16]\n ldr r9, [r0], #24\n sxtb16 lr, r12\n sxtb16 r12, r12, ror #8\n" \
    "smlad r3, r9, lr, r3\n smlad r4, r10, lr, r4\n smlad r6, r9, r12, r6\n smlad r7, r10, r12, r7\n" \
    "sxtb16 lr, r5\n sxtb16 r12, r5, ror #8\n" \
    "smlad r3, r11, lr, r3\n smlad r4, r8, lr, r4\n smlad r6, r11, r12, r6\n smlad r7, r8, r12, r7\n"
/* The stack has the columns, the bytes of weights for the long loop and the short one, and `f`. */
MP_ASSEMBLY void mp_dot(MP_UNUSED const mp_word *columns, MP_UNUSED const mp_word *weights,
                        MP_UNUSED int32_t steps, MP_UNUSED const mp_finishing *f)
{
    __asm__(
        "push {r4-r11, lr}\n ldm r3, {r6-r12}\n"
        "and r5, r2, #7\n sub r4, r2, r5\n lsl r4, r4, #2\n lsl r5, r5, #2\n push {r0, r4-r12}\n"
        "1: ldr r9, [sp, #12]\n ldr r0, [sp]\n ldr r2, [sp, #4]\n ldr r10, [sp, #32]\n"
        "ldr r3, [r9]\n ldr r6, [r9, #8]\n mov r4, r3\n mov r5, r3\n mov r7, r6\n mov r8, r6\n"
        "cmp r10, #0\n beq 8f\n cmp r2, #0\n beq 3f\n add r2, r2, r1\n"
        "2:\n" MP_STEP MP_STEP MP_STEP MP_STEP MP_STEP MP_STEP MP_STEP MP_STEP
        "cmp r1, r2\n bne 2b\n");
    __asm__(
        "3: ldr r2, [sp, #8]\n cbz r2, 5f\n add r2, r2, r1\n"
        "4:\n" MP_STEP MP_STEP "cmp r1, r2\n bne 4b\n"
        "5: ldr r0, [sp, #16]\n ldr r9, [sp, #12]\n ldr r2, [sp, #20]\n cmp r0, #0\n beq 7f\n"
        "ldr r11, [r9, #12]\n ldr r10, [r9, #4]\n ldrb lr, [r0, #1]\n ldrb r12, [r0], #2\n"
        "add r9, r9, #16\n str r9, [sp, #12]\n str r0, [sp, #16]\n"
        MP_REQUANTIZE("r3", "r10", "r12", "r2") MP_REQUANTIZE("r4", "r10", "r12", "r2")
        MP_REQUANTIZE("r5", "r10", "r12", "r2") MP_REQUANTIZE("r6", "r11", "lr", "r2")
        MP_REQUANTIZE("r7", "r11", "lr", "r2") MP_REQUANTIZE("r8", "r11", "lr", "r2")
        "ldr r0, [sp, #24]\n ldr r9, [sp, #28]\n ldr r10, [sp, #32]\n ldr r11, [sp, #36]\n"
        "strb r5, [r0, r10]\n strb r4, [r0, r9]\n strb r3, [r0], #1\n cmp r0, r11\n beq 6f\n"
        "strb r8, [r0, r10]\n strb r7, [r0, r9]\n strb r6, [r0], #1\n str r0, [sp, #24]\n"
        "cmp r0, r11\n bne 1b\n"
        "6: add sp, #40\n pop {r4-r11, pc}\n"
        "7: ldr r0, [sp, #24]\n stm r0, {r3-r8}\n b 6b\n");
    __asm__(
        "8: cmp r2, #0\n beq 11f\n add r2, r2, r1\n"
        "10:\n" MP_SHORT_STEPS MP_SHORT_STEPS MP_SHORT_STEPS MP_SHORT_STEPS "cmp r1, r2\n bne 10b\n"
        "11: ldr r2, [sp, #8]\n cmp r2, #0\n beq 5b\n add r2, r2, r1\n"
        "12:\n" MP_SHORT_STEPS "cmp r1, r2\n bne 12b\n b 5b\n");
}
#else
MP_KERNEL void mp_dot(const mp_word *columns, const mp_word *weights, int32_t steps,
                      const mp_finishing *f)
{
    int8_t *out = (int8_t *)f->out;
    const ptrdiff_t count = f->shifts ? f->end - out : 2;
    for (ptrdiff_t channel = 0; channel < count; channel++) {
        const int8_t *w = (const int8_t *)(weights + (channel >> 1) * steps) + (channel & 1);
        int32_t sums[3];
        mp_dot_channel((const mp_short *)columns, w, steps, sums);
        for (int32_t pixel = 2; pixel >= 0; pixel--) {
            const int32_t *own = f->channels + 2 * channel, sum = mp_plus(sums[pixel], own[0]);
            const ptrdiff_t place = channel + (pixel == 2 ? f->third : pixel ? f->second : 0);
            if (!f->shifts) ((mp_int *)f->out)[3 * channel + pixel] = sum;
            else out[place] = mp_requantize_plain(sum, own[1], f->shifts[channel], f->zero_point);
        }
    }
}
#endif


#if !MP_DSP
MP_KERNEL void mp_dot_channel(const mp_short *x, const int8_t *w, int32_t steps, int32_t sums[3])
{
    int32_t first = 0, second = 0, third = 0;
    for (const mp_short *end = x + 6 * steps; x != end; x += 12, w += 8) {
        first += x[0] * w[0], second += x[2] * w[0], third += x[4] * w[0];
        first += x[1] * w[2], second += x[3] * w[2], third += x[5] * w[2];
        first += x[6] * w[4], second += x[8] * w[4], third += x[10] * w[4];
        first += x[7] * w[6], second += x[9] * w[6], third += x[11] * w[6];
    }
    sums[0] = first, sums[1] = second, sums[2] = third;
}
#endif


/* The codes of `count` channels from `channel` on, for the three pixels that begin at `places`.
 * One that is missing has the place of the first. From 8 bits or fewer, to 8. */
MP_KERNEL void mp_multiply_narrow(const mp_convolution *c, const mp_word *columns,
                                  const mp_word *weights, int32_t channel, int32_t count,
                                  int8_t *out, const int32_t *places)
{
    const mp_requantization *r = &c->requantization;
    if (!r->is_plain) {
        mp_multiply_large(c, columns, weights, channel, count, out, places);
        return;
    }
    int8_t *first = out + places[0] + channel;
    const mp_finishing finishing = {r->channels + 2 * channel, r->shifts + channel,
        r->range.zero_point, first, places[1] - places[0], places[2] - places[0], first + count};
    mp_dot(columns, weights, c->steps, &finishing);
    for (int32_t pixel = 0; r->range.highest - r->range.lowest < 255 && pixel < 3; pixel++)
        mp_clamp(out + places[pixel] + channel, count, &r->range);
}


/* The same where a factor is a half or more. */
MP_KERNEL void mp_multiply_large(const mp_convolution *c, const mp_word *columns,
                                 const mp_word *weights, int32_t channel, int32_t count,
                                 int8_t *out, const int32_t *places)
{
    const mp_requantization *r = &c->requantization;
    int32_t sums[6], zeros[4];
    const mp_finishing raw = {zeros, NULL, 0, sums, 0, places[2] - places[0], NULL};
    zeros[0] = zeros[2] = 0;
    for (int32_t at = 0; at < count; at++, channel++) {
        const int32_t *own = r->channels + 2 * channel, shift = r->shifts[channel];
        const mp_factor factor = {(int32_t)((uint32_t)own[1] >> 1), mp_max(-shift, 0), mp_max(shift, 0)};
        if (!(at & 1)) mp_dot(columns, weights + (at >> 1) * c->steps, c->steps, &raw);
        for (int32_t pixel = 3; pixel--;) {
            const int32_t steps = mp_times(mp_plus(sums[3 * (at & 1) + pixel], own[0]), factor);
            out[places[pixel] + channel] = (int8_t)mp_saturate(steps, r->range);
        }
    }
}


/* The same between any widths. 254 steps of 16 bits cannot overflow a sum of 32. */
MP_KERNEL void mp_multiply_any(const mp_convolution *c, const mp_word *columns,
                               const mp_word *weights, int32_t channel, int32_t count, int8_t *out,
                               const int32_t *places)
{
    const int32_t zeros[4] = {0, 0, 0, 0};
    int32_t sums[6];
    const mp_finishing raw = {zeros, NULL, 0, sums, 0, places[2] - places[0], NULL};
    for (int32_t pair = 0; pair < count; pair += 2, weights += c->steps) {
        int64_t totals[6] = {0, 0, 0, 0, 0, 0};
        for (int32_t step = 0; step < c->steps; step += 254) {
            mp_dot(columns + 3 * step, weights + step, mp_min(c->steps - step, 254), &raw);
            for (int32_t at = 0; at < 6; at++) totals[at] += sums[at];
        }
        for (int32_t own = pair; own < mp_min(pair + 2, count); own++) {
            for (int32_t pixel = 0; pixel < 3 && (!pixel || places[pixel] != *places); pixel++) {
                int64_t total = totals[3 * (own & 1) + pixel];
                int32_t code = mp_requantize(&c->requantization, channel + own, total);
                mp_store(out, c->out.bits, places[pixel] + channel + own, code);
            }
        }
    }
}


/* One chunk of channels, over all pixels. `first` is where its group lies in a pixel. */
MP_KERNEL void mp_convolve_chunk(const mp_convolution *c, int8_t *arena, const mp_word *weights,
                                 int32_t first, int32_t channel, int32_t count)
{
    const mp_window *w = &c->window;
    mp_word *columns = (mp_word *)(void *)(arena + c->scratch);
    int8_t *patch = (int8_t *)(columns + 3 * c->steps), *out = arena + c->out.offset;
    const int8_t *in = arena + c->in.offset;
    int32_t places[3], held = 0;
    for (int32_t n = 0; n < w->batch; n++, first += w->height * w->width * w->depth) {
        for (int32_t row = 0; row < w->out_height; row++) {
            const int32_t y = row * w->row_stride - w->top;
            int32_t place = c->out_first + n * c->out_batch_step + row * c->out_row_step;
            for (int32_t left = w->out_width, x = -w->left; left--; x += w->column_stride) {
                c->gather(c, in, first, y, x, columns + held, patch);
                places[held] = place;
                place += c->out_pixel_step;
                if (++held == 3) {
                    c->multiply(c, columns, weights, channel, count, out, places);
                    held = 0;
                }
            }
        }
    }
    if (!held) return;
    while (held < 3) places[held++] = places[0];
    c->multiply(c, columns, weights, channel, count, out, places);
}


/* Packed weights are unpacked once, a chunk of channels at a time, into scratch. */
MP_KERNEL void mp_convolve(const mp_convolution *c, int8_t *arena)
{
    const int32_t channels = c->window.channels;
    const mp_word *stream = c->weights;
    for (int32_t group = 0; group < c->groups; group++) {
        for (int32_t done = 0; done < channels; done += c->chunk) {
            const int32_t count = mp_min(channels - done, c->chunk);
            const mp_word *weights = stream;
            int32_t words = ((count + 1) >> 1) * c->steps;
            if (c->unpack) {
                mp_word *unpacked = (mp_word *)(void *)(arena + c->unpacked);
                words = (words + 7) & ~7;
                c->unpack(stream, c->weight_bits, words, unpacked);
                weights = unpacked;
            }
            stream += words * c->weight_bits / 8;
            mp_convolve_chunk(c, arena, weights, group * c->group_depth, group * channels + done,
                              count);
        }
    }
}


MP_KERNEL void mp_convolve_row(const mp_stage *s, int32_t row, int8_t *arena)
{
    mp_convolution c = *(const mp_convolution *)s->call;
    const int32_t height = c.window.height;
    mp_point_window(s, row, &c.window, &c.in, &c.out);
    c.plain_height = mp_max(0, c.plain_height + c.window.height - height);
    mp_convolve(&c, arena);
}


/* An mp_convolution in half the bytes: `numbers` are its window, its requantization from `words`
 * on, itself from `weight_bits` on, and its coding from `scratch` on, with `scratch` left to add. */
typedef struct {
    mp_tensor in, out;
    const uint32_t *weights;
    const int32_t *records;
    const uint8_t *numbers;
    void (*gather)(const mp_convolution *, const int8_t *, int32_t, int32_t, int32_t, mp_word *,
                   int8_t *);
    void (*multiply)(const mp_convolution *, const mp_word *, const mp_word *, int32_t, int32_t,
                     int8_t *, const int32_t *);
    mp_expander *expand;
    int32_t scratch;
} mp_coded_convolution;


MP_KERNEL void mp_restore_convolution(const mp_coded_convolution *k, mp_convolution *c,
                                      mp_coding *coding)
{
    const uint8_t *numbers = mp_read_numbers(k->numbers, &c->window, 17);
    numbers = mp_read_numbers(numbers, (char *)c + offsetof(mp_convolution, requantization.words), 6);
    numbers = mp_read_numbers(numbers, (char *)c + offsetof(mp_convolution, weight_bits), 15);
    mp_read_numbers(numbers, (char *)coding + offsetof(mp_coding, scratch), 2);
    c->in = k->in, c->out = k->out, c->gather = k->gather, c->multiply = k->multiply;
    c->scratch += k->scratch, c->unpacked += k->scratch, coding->scratch += k->scratch;
    coding->expand = k->expand;
}


/* A chunk at a time is decoded, and runs as a layer of its own. */
MP_KERNEL void mp_convolve_decoded(const mp_coded_convolution *k, mp_convolution *c,
                                   const mp_coding *coding, int8_t *arena)
{
    const int32_t channels = c->window.channels, steps = c->steps;
    int8_t *weights = arena + c->unpacked;
    mp_decoder decoder;
    mp_start_decoder(&decoder, k->weights, (mp_word *)(void *)(arena + coding->scratch));
    for (int32_t group = 0, channel = 0; group < c->groups; group++) {
        for (int32_t left = channels, count; left; left -= count, channel += count) {
            count = mp_min(left, c->chunk);
            mp_decode((mp_word *)(void *)&decoder, 0, ((count + 1) >> 1) * steps,
                      (mp_word *)(void *)weights);
            mp_expand(coding, k->records, channel, count, &c->requantization, arena);
            for (int32_t at = c->requantization.is_plain * count, times; at--;)
                if ((times = mp_made_plain(&c->requantization, at)) != 0)
                    mp_double(weights + (at >> 1) * 4 * steps + (at & 1), 2 * steps, 2, times);
            mp_convolve_chunk(c, arena, (mp_word *)(void *)weights, group * c->group_depth, 0, count);
            c->out_first += count;
        }
    }
}


MP_KERNEL void mp_convolve_coded(const mp_coded_convolution *k, int8_t *arena)
{
    mp_convolution c;
    mp_coding coding;
    mp_restore_convolution(k, &c, &coding);
    mp_convolve_decoded(k, &c, &coding, arena);
}


MP_KERNEL void mp_convolve_coded_row(const mp_stage *s, int32_t row, int8_t *arena)
{
    const mp_coded_convolution *k = (const mp_coded_convolution *)s->call;
    mp_convolution c;
    mp_coding coding;
    mp_restore_convolution(k, &c, &coding);
    const int32_t height = c.window.height;
    mp_point_window(s, row, &c.window, &c.in, &c.out);
    c.plain_height = mp_max(0, c.plain_height + c.window.height - height);
    mp_convolve_decoded(k, &c, &coding, arena);
}
