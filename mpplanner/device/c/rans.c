/* Decodes rANS: a state of 40 bits, whose low byte picks one of 256 slots. A slot has its place
 * among its code's slots, that code twice, and 256 less their number. Codes that are too rare for a
 * slot share the code -128, and are read from `outliers`, as Exp-Golomb numbers. */
typedef struct {
    const mp_word *slots;
    uint32_t high, low, next; /* the low byte is at the top of `low` */
    const uint8_t *halfwords, *outliers;
    uint32_t used, order;
    int32_t below, above;
} mp_decoder;


MP_KERNEL void mp_start_decoder(mp_decoder *d, const uint32_t *stream, mp_word *slots)
{
    const uint8_t *bytes = (const uint8_t *)stream, *sizes = bytes + 11;
    const int32_t lowest = (int8_t)bytes[8], count = bytes[9], offset = 1 << bytes[10] >> 1;
    const mp_word *end = slots + 256;
    d->slots = slots, d->high = stream[0], d->low = stream[1];
    d->outliers = sizes + count, d->used = 0, d->order = bytes[10] + 1u;
    d->below = lowest - 1 + offset, d->above = lowest + count - offset;
    bytes += 2 * (stream[1] & 0xFFFFFF);
    d->next = bytes[0] | (uint32_t)bytes[1] << 8, d->halfwords = bytes + 2;
    for (int32_t at = 0; slots != end; at++) {
        uint32_t size = at < count ? sizes[at] : (uint32_t)(end - slots);
        uint32_t slot = (at < count ? (uint8_t)(lowest + at) : 128u) * 0x10100 + 256 - size;
        for (; size; size--, slot += 1 << 24) *slots++ = slot;
    }
}


/* An unpacker, whose `packed` is a decoder. `count` words of codes are made, an even number. */
#if MP_DSP
/* r4 to r8 are the decoder's first five members. UMAAL gives high * size * 2 ** 24 + slot. */
#define MP_SLOT(slot) \
    "ldr " slot ", [r4, r1, lsl #2]\n mvn r1, " slot ", lsl #24\n umaal " slot ", r5, r5, r1\n"
#define MP_TWO_SLOTS(before, first, second) \
    "lsrs r1, " before ", #24\n cmp r5, #65536\n itt lo\n orrlo r5, r7, r5, lsl #16\n" \
    "ldrhlo r7, [r8], #2\n" MP_SLOT(first) "lsrs r1, " first ", #24\n" MP_SLOT(second)
#define MP_FOUR_CODES(mend) \
    MP_TWO_SLOTS("r6", "r9", "r10") MP_TWO_SLOTS("r10", "r11", "r6") \
    "pkhtb r9, r11, r9, asr #16\n pkhbt r10, r10, r6, lsl #16\n sel r1, r9, r10\n" \
    "str r1, [r3], #4\n eor r10, r1, r1, lsl #1\n ands r10, r10, #0x80808080\n bne " mend "\n"
MP_ASSEMBLY void mp_decode(MP_UNUSED const mp_word *packed, MP_UNUSED int32_t bits,
                           MP_UNUSED int32_t count, MP_UNUSED mp_word *words)
{
    __asm__(
        "push {r4-r11, lr}\n ldm r0, {r4-r8}\n add r2, r3, r2, lsl #2\n"
        "mov r1, #0x00FF00FF\n uadd8 r1, r1, r1\n"
        "1:\n" MP_FOUR_CODES("4f") "2:\n" MP_FOUR_CODES("5f") "3: cmp r3, r2\n bne 1b\n"
        "stm r0, {r4-r8}\n pop {r4-r11, pc}\n"
        "4: bl 6f\n b 2b\n 5: bl 6f\n b 3b\n"
        "6: rev r10, r10\n"
        "7: ldr r11, [r0, #20]\n ldr r12, [r0, #24]\n lsr r1, r12, #3\n and r9, r12, #7\n"
        "ldr r1, [r11, r1]\n ldr r11, [r0, #28]\n rev r1, r1\n lsl r1, r1, r9\n"
        "clz r9, r1\n add r9, r11, r9, lsl #1\n add r12, r12, r9\n str r12, [r0, #24]\n"
        "rsb r9, r9, #33\n lsrs r1, r1, r9\n ldr r11, [r0, #32]\n ldr r12, [r0, #36]\n"
        "ite cs\n subcs r1, r11, r1\n addcc r1, r12, r1\n"
        "clz r9, r10\n add r11, r3, r9, lsr #3\n strb r1, [r11, #-4]\n"
        "mov r11, #0x80000000\n lsr r11, r11, r9\n bics r10, r10, r11\n bne 7b\n bx lr\n");
}
#else
MP_KERNEL void mp_decode(const mp_word *packed, int32_t bits, int32_t count, mp_word *words)
{
    mp_decoder *d = (mp_decoder *)(uintptr_t)packed;
    const uint8_t *slots = (const uint8_t *)d->slots;
    uint32_t high = d->high, low = d->low >> 24;
    (void)bits;
    for (uint8_t *out = (uint8_t *)words, *end = out + 4 * count; out != end; out += 2) {
        if (!(high >> 16)) {
            high = high << 16 | d->next;
            d->next = d->halfwords[0] | (uint32_t)d->halfwords[1] << 8, d->halfwords += 2;
        }
        if ((out[0] = mp_decode_slot(slots + 4 * low, &high, &low)) == 128) out[0] = mp_outlier(d);
        if ((out[1] = mp_decode_slot(slots + 4 * low, &high, &low)) == 128) out[1] = mp_outlier(d);
    }
    d->high = high, d->low = low << 24;
}
#endif


MP_INLINE uint8_t mp_decode_slot(const uint8_t *slot, uint32_t *high, uint32_t *low)
{
    const uint32_t size = 256u - slot[0], sum = (*high & 255) * size + slot[3];
    *high = (*high >> 8) * size + (sum >> 8), *low = sum & 255;
    return slot[1];
}


#if !MP_DSP
MP_KERNEL uint8_t mp_outlier(mp_decoder *d)
{
    const uint8_t *bytes = d->outliers + (d->used >> 3);
    uint32_t bits = ((uint32_t)bytes[0] << 16 | (uint32_t)bytes[1] << 8 | bytes[2]) << 8;
    uint32_t length = d->order;
    bits <<= d->used & 7;
    for (uint32_t rest = bits; !(rest >> 31); rest <<= 1) length += 2;
    d->used += length, bits >>= 32 - length;
    return (uint8_t)(bits & 1 ? d->below - (int32_t)(bits >> 1) : d->above + (int32_t)(bits >> 1));
}
#endif
