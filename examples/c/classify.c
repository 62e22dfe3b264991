/* Reads pictures of real values (float32, NHWC) from standard input, and prints each one's class. */
#include <stdio.h>

#include "model.h"

static _Alignas(16) uint8_t arena[MODEL_ARENA_BYTES];
static float picture[MODEL_INPUT0_ELEMENTS];

int main(void)
{
    MODEL_INPUT0_TYPE *input = (MODEL_INPUT0_TYPE *)(arena + MODEL_INPUT0_OFFSET);
    const MODEL_OUTPUT0_TYPE *output = (MODEL_OUTPUT0_TYPE *)(arena + MODEL_OUTPUT0_OFFSET);
    const float highest = sizeof *input == 1 ? 127 : 32767;

    model_reset(arena);
    while (fread(picture, sizeof picture, 1, stdin)) {
        int best = 0;
        for (int i = 0; i < MODEL_INPUT0_ELEMENTS; i++) {
            float code = picture[i] / MODEL_INPUT0_SCALE + MODEL_INPUT0_ZERO_POINT;
            code = code > highest ? highest : code < -highest - 1 ? -highest - 1 : code;
            input[i] = (MODEL_INPUT0_TYPE)(code < 0 ? code - 0.5f : code + 0.5f);
        }
        model_invoke(arena);
        for (int i = 1; i < MODEL_OUTPUT0_ELEMENTS; i++)
            if (output[i] > output[best]) best = i;
        printf("%d\n", best);
    }
    return 0;
}
