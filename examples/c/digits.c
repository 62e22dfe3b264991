/* Reads 8x8 pictures, as 64 bytes from 0 to 16 each, and prints the digit that each shows. */
#include <stdio.h>

#include "digits.h"

static _Alignas(16) uint8_t arena[DIGITS_ARENA_BYTES];

static DIGITS_INPUT0_TYPE quantize(float real)
{
    const float highest = sizeof(DIGITS_INPUT0_TYPE) == 1 ? 127 : 32767;
    float code = real / DIGITS_INPUT0_SCALE + DIGITS_INPUT0_ZERO_POINT;
    if (code > highest) code = highest;
    if (code < -highest - 1) code = -highest - 1;
    return (DIGITS_INPUT0_TYPE)(code < 0 ? code - 0.5f : code + 0.5f);
}

int main(void)
{
    DIGITS_INPUT0_TYPE *input = (DIGITS_INPUT0_TYPE *)(arena + DIGITS_INPUT0_OFFSET);
    const DIGITS_OUTPUT0_TYPE *scores = (DIGITS_OUTPUT0_TYPE *)(arena + DIGITS_OUTPUT0_OFFSET);
    uint8_t pixels[DIGITS_INPUT0_ELEMENTS];

    digits_reset(arena);
    while (fread(pixels, sizeof pixels, 1, stdin) == 1) {
        int best = 0;
        for (int i = 0; i < DIGITS_INPUT0_ELEMENTS; i++) input[i] = quantize(pixels[i] / 16.0f);
        digits_invoke(arena);
        for (int i = 1; i < DIGITS_OUTPUT0_ELEMENTS; i++)
            if (scores[i] > scores[best]) best = i;
        printf("%d\n", best);
    }
    return 0;
}
