/* Each result is rounded to a float by itself, so that every compiler gives the same bits. */
typedef struct {
    mp_tensor left, right, out;
    mp_walk walk;
    int32_t kind;
} mp_float_pair;


MP_KERNEL void mp_float_arithmetic(const mp_float_pair *p, int8_t *arena)
{
    const mp_float *left = (const mp_float *)(const void *)mp_input(&p->left, arena);
    const mp_float *right = (const mp_float *)(const void *)mp_input(&p->right, arena);
    mp_float *out = (mp_float *)(void *)(arena + p->out.offset);
    const int32_t kind = p->kind, left_step = p->walk.axes[1], right_step = p->walk.axes[2];
    for (int32_t row = 0; row < p->walk.rows; row++) {
        int32_t at[2] = {0, 0};
        mp_find_row(&p->walk, row, at);
        for (int32_t n = p->walk.axes[0], i = at[0], j = at[1]; n--; i += left_step, j += right_step) {
            float x = left[i];
            const float y = right[j];
            uint32_t bits;
            if (kind == '>') x = x > y ? x : y;
            else if (kind == '<') x = x < y ? x : y;
            else x = kind == '+' ? x + y : kind == '-' ? x - y : kind == '*' ? x * y : x / y;
            memcpy(&bits, &x, 4);
            bits -= (bits & 0x7FFFFFFF) == 0x7F800000 && kind < '<'; /* the largest finite number */
            *(mp_word *)(void *)out++ = bits;
        }
    }
}


/* Rounded to the nearest, as a library's would be. */
MP_INLINE float mp_root(float value)
{
    uint32_t bits, rest, root = 0;
    memcpy(&bits, &value, 4);
    if (!(bits << 1) || bits == 0x7F800000) return value;
    int32_t exponent = (int32_t)(bits >> 23);
    rest = exponent ? (bits & 0x7FFFFF) | 0x800000 : bits << 1;
    while (rest < 0x800000) rest <<= 1, exponent--;
    rest <<= 2 - (exponent & 1);
    for (uint32_t bit = 0x1000000; bit; bit >>= 1, rest <<= 1) {
        if (2 * root + bit <= rest) rest -= 2 * root + bit, root += bit;
    }
    root = ((root + 1) >> 1) + ((uint32_t)((exponent + 125) >> 1) << 23);
    bits = bits > 0x7F800000 ? 0x7FC00000 : root;
    memcpy(&value, &bits, 4);
    return value;
}


typedef struct {
    mp_tensor in, out;
    int32_t kind, count;
} mp_float_single;


MP_KERNEL void mp_float_function(const mp_float_single *f, int8_t *arena)
{
    const mp_float *in = (const mp_float *)(const void *)mp_input(&f->in, arena);
    mp_float *out = (mp_float *)(void *)(arena + f->out.offset);
    for (int32_t at = 0; at < f->count; at++) {
        const float x = f->kind < 2 ? mp_root(in[at]) : in[at];
        out[at] = f->kind == 0 ? x : f->kind == 1 ? 1 / x : f->kind == 2 ? x * x : -x;
    }
}


/* `kept` leads to each output's first input, and `reduced` from there to the others. */
typedef struct {
    mp_tensor in, out;
    mp_walk kept, reduced;
    int32_t kind;
    float first, divisor;
} mp_float_reduction;


MP_KERNEL void mp_float_reduce(const mp_float_reduction *r, int8_t *arena)
{
    const mp_float *in = (const mp_float *)(const void *)mp_input(&r->in, arena);
    mp_float *out = (mp_float *)(void *)(arena + r->out.offset);
    const int32_t kind = r->kind, length = r->reduced.axes[0], step = r->reduced.axes[1];
    for (int32_t row = 0; row < r->kept.rows; row++) {
        int32_t first[2] = {0, 0};
        mp_find_row(&r->kept, row, first);
        for (int32_t left = r->kept.axes[0]; left--; first[0] += r->kept.axes[1]) {
            float value = r->first;
            for (int32_t run = 0; run < r->reduced.rows; run++) {
                int32_t at[2] = {first[0], 0};
                if (run) mp_find_row(&r->reduced, run, at);
                for (int32_t n = 0; n < length; n++) {
                    const float x = in[at[0] + n * step];
                    if (kind == '+') value += x;
                    else if (kind == '>' ? x > value : x < value) value = x;
                }
            }
            *out++ = value / r->divisor;
        }
    }
}
