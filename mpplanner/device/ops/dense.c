/* Four outputs at a time. Their weights lie in words of four inputs: one for each output. */
typedef struct {
    mp_tensor in, out;
    mp_requantization requantization;
    const uint32_t *weights;
    void (*dot)(const int8_t *, int32_t, const mp_word *, int32_t, int32_t *);
    mp_unpacker *unpack;
    int32_t weight_bits, rows, depth, quads, chunk, channels;
} mp_dense;


/* `quads` is even. Each of these may read seven codes beyond a row, which meet weights of zero. */
#if MP_DSP
/* r0 is the input, r1 its end, r2 the weights, and r3 to r6 the sums. */
#define MP_BEGIN_ROW \
    "push {r4-r11, lr}\n add r0, r0, r1\n add r1, r0, r3, lsl #2\n" \
    "movs r3, #0\n movs r4, #0\n movs r5, #0\n movs r6, #0\n 1:\n"
#define MP_INPUTS "ldr r8, [r0], #4\n sxtb16 r7, r8\n sxtb16 r8, r8, ror #8\n"
#define MP_OUTPUT(sum, w) \
    "sxtb16 lr, " w "\n smlad " sum ", r7, lr, " sum "\n" \
    "sxtb16 lr, " w ", ror #8\n smlad " sum ", r8, lr, " sum "\n"
#define MP_END_ROW "ldr r0, [sp, #36]\n stm r0, {r3-r6}\n pop {r4-r11, pc}\n"
#define MP_ROW_PARAMETERS MP_UNUSED const int8_t *in, MP_UNUSED int32_t first, \
    MP_UNUSED const mp_word *weights, MP_UNUSED int32_t quads, MP_UNUSED int32_t *sums
#endif
MP_INLINE void mp_dot_row(const int8_t *x, const int8_t *w, int32_t quads, int32_t *sums, int is_packed)
{
    int32_t s0 = 0, s1 = 0, s2 = 0, s3 = 0;
    for (const int8_t *end = x + 4 * quads; x != end; w += is_packed ? 4 : 12) {
        for (int32_t lane = 0; lane < 4; lane++, x++, w++) {
            if (is_packed) {
                s0 += *x * (int8_t)(w[0] * 16), s1 += *x * (w[0] & -16);
                s2 += *x * (int8_t)(w[4] * 16), s3 += *x * (w[4] & -16);
            } else {
                s0 += *x * w[0], s1 += *x * w[4], s2 += *x * w[8], s3 += *x * w[12];
            }
        }
    }
    sums[0] = s0 >> 4 * is_packed, sums[1] = s1 >> 4 * is_packed;
    sums[2] = s2 >> 4 * is_packed, sums[3] = s3 >> 4 * is_packed;
}


#if MP_DSP
#define MP_BYTES \
    "ldr r9, [r2], #4\n ldr r10, [r2], #4\n ldr r11, [r2], #4\n ldr r12, [r2], #4\n" MP_INPUTS \
    MP_OUTPUT("r3", "r9") MP_OUTPUT("r4", "r10") MP_OUTPUT("r5", "r11") MP_OUTPUT("r6", "r12")
MP_ASSEMBLY void mp_dot_bytes(MP_ROW_PARAMETERS)
{
    __asm__(MP_BEGIN_ROW MP_BYTES MP_BYTES "cmp r0, r1\n bne 1b\n" MP_END_ROW);
}
#else
MP_KERNEL void mp_dot_bytes(const int8_t *in, int32_t first, const mp_word *weights, int32_t quads,
                            int32_t *sums)
{
    mp_dot_row(in + first, (const int8_t *)weights, quads, sums, 0);
}
#endif


/* A byte holds two outputs' weights, which are summed 16 times too large. */
#if MP_DSP
#define MP_NIBBLES \
    "ldr r9, [r2], #4\n ldr r10, [r2], #4\n" MP_INPUTS \
    "and r11, r12, r9, lsl #4\n" MP_OUTPUT("r3", "r11") "and r11, r12, r9\n" MP_OUTPUT("r4", "r11") \
    "and r11, r12, r10, lsl #4\n" MP_OUTPUT("r5", "r11") "and r11, r12, r10\n" MP_OUTPUT("r6", "r11")
MP_ASSEMBLY void mp_dot_nibbles(MP_ROW_PARAMETERS)
{
    __asm__("mov r12, #0xF0F0F0F0\n" MP_BEGIN_ROW MP_NIBBLES MP_NIBBLES "cmp r0, r1\n bne 1b\n"
            "asrs r3, r3, #4\n asrs r4, r4, #4\n asrs r5, r5, #4\n asrs r6, r6, #4\n" MP_END_ROW);
}
#else
MP_KERNEL void mp_dot_nibbles(const int8_t *in, int32_t first, const mp_word *weights,
                              int32_t quads, int32_t *sums)
{
    mp_dot_row(in + first, (const int8_t *)weights, quads, sums, 1);
}
#endif


/* For inputs of 4 or 16 bits. */
MP_INLINE void mp_dot_codes(const int8_t *in, int32_t first, const mp_word *weights, int32_t quads,
                            int32_t *sums, int32_t bits)
{
    int32_t s0 = 0, s1 = 0, s2 = 0, s3 = 0;
    for (const int8_t *w = (const int8_t *)weights; quads--; w += 12) {
        for (int32_t lane = 0; lane < 4; lane++, w++) {
            const int32_t x = mp_load(in, bits, first++);
            s0 += x * w[0], s1 += x * w[4], s2 += x * w[8], s3 += x * w[12];
        }
    }
    sums[0] = s0, sums[1] = s1, sums[2] = s2, sums[3] = s3;
}


MP_KERNEL void mp_dot_4_bits(const int8_t *in, int32_t first, const mp_word *weights, int32_t quads,
                             int32_t *sums)
{
    mp_dot_codes(in, first, weights, quads, sums, 4);
}


MP_KERNEL void mp_dot_16_bits(const int8_t *in, int32_t first, const mp_word *weights,
                              int32_t quads, int32_t *sums)
{
    mp_dot_codes(in, first, weights, quads, sums, 16);
}


/* A `chunk` of quads cannot overflow 32 bits, and fits the stack once it is unpacked. */
MP_KERNEL void mp_multiply_dense(const mp_dense *d, int8_t *arena)
{
    const int8_t *in = arena + d->in.offset;
    int8_t *out = arena + d->out.offset;
    const mp_requantization *r = &d->requantization;
    const int is_plain = r->is_plain && d->out.bits == 8 && r->range.highest - r->range.lowest == 255;
    mp_word unpacked[64];
    for (int32_t row = 0; row < d->rows; row++) {
        const mp_word *stream = d->weights;
        for (int32_t channel = 0; channel < d->channels; channel += 4) {
            int64_t totals[4] = {0, 0, 0, 0};
            for (int32_t done = 0; done < d->quads; done += d->chunk) {
                const int32_t quads = mp_min(d->quads - done, d->chunk);
                int32_t sums[4];
                if (d->unpack) d->unpack(stream, d->weight_bits, 4 * quads, unpacked);
                d->dot(in, row * d->depth + 4 * done, d->unpack ? unpacked : stream, quads, sums);
                stream += quads / 2 * d->weight_bits;
                totals[0] += sums[0], totals[1] += sums[1];
                totals[2] += sums[2], totals[3] += sums[3];
            }
            for (int32_t own = channel; own < mp_min(channel + 4, d->channels); own++) {
                const int32_t *its = r->channels + 2 * own, at = row * d->channels + own;
                if (!is_plain) mp_store(out, d->out.bits, at, mp_requantize(r, own, totals[own & 3]));
                else out[at] = mp_requantize_plain(mp_plus((int32_t)totals[own & 3], its[0]), its[1],
                                                   r->shifts[own], r->range.zero_point);
            }
        }
    }
}


typedef struct {
    mp_dense layer;
    mp_coding coding;
} mp_coded_dense;


/* One row. The decoder stands in for packed weights of no bits, so that the kernel stays on it. */
MP_KERNEL void mp_multiply_dense_coded(const mp_coded_dense *k, int8_t *arena)
{
    mp_dense d = k->layer;
    mp_decoder decoder;
    mp_start_decoder(&decoder, d.weights, (mp_word *)(void *)(arena + k->coding.scratch));
    d.weights = (const uint32_t *)(void *)&decoder, d.unpack = mp_decode, d.weight_bits = 0;
    for (int32_t done = 0; done < k->layer.channels; done += d.channels) {
        d.channels = mp_min(k->layer.channels - done, k->coding.chunk);
        mp_expand(&k->coding, k->layer.requantization.channels, done, d.channels, &d.requantization,
                  arena);
        mp_multiply_dense(&d, arena);
        d.out.offset += d.channels * d.out.bits >> 3;
    }
}
