/* Each row of a left matrix meets each row of a right one. A step of 0 repeats one matrix. */
typedef struct {
    mp_tensor left, right, out;
    mp_factor factor;
    mp_saturation range;
    int32_t left_zero, right_zero, left_step, right_step, batches, rows, columns, depth;
} mp_matmul;


/* For operands of 8 bits, four columns at a time. */
MP_KERNEL void mp_matmul_8(const mp_matmul *m, int8_t *arena)
{
    const int32_t depth = m->depth, columns = m->columns, zero = m->left_zero;
    for (int32_t batch = 0, place = 0; batch < m->batches; batch++) {
        const int8_t *left = mp_input(&m->left, arena) + batch * m->left_step;
        const int8_t *right = mp_input(&m->right, arena) + batch * m->right_step;
        for (int32_t row = 0; row < m->rows; row++, left += depth) {
            int32_t first = 0;
            for (int32_t at = 0; at < depth; at++) first -= (left[at] - zero) * m->right_zero;
            for (int32_t column = 0; column < columns; column += 4) {
                const int32_t count = mp_min(columns - column, 4);
                const int8_t *a = right + column * depth, *b = count > 1 ? a + depth : a;
                const int8_t *c = count > 2 ? b + depth : a, *d = count > 3 ? c + depth : a;
                int32_t one = first, two = first, three = first, four = first;
                for (const int8_t *code = left, *end = left + depth; code != end;) {
                    const int32_t x = *code++ - zero;
                    one += x * *a++, two += x * *b++, three += x * *c++, four += x * *d++;
                }
                const int32_t sums[4] = {one, two, three, four};
                for (int32_t at = 0; at < count; at++) {
                    const int32_t code = mp_saturate(mp_times(sums[at], m->factor), m->range);
                    mp_store(arena + m->out.offset, m->out.bits, place++, code);
                }
            }
        }
    }
}


/* For any widths. The sum is rounded once, with a mantissa of 15 bits. */
MP_KERNEL void mp_matmul_any(const mp_matmul *given, int8_t *arena)
{
    const mp_matmul m = *given;
    const int8_t *left = mp_input(&m.left, arena), *right = mp_input(&m.right, arena);
    const int32_t mantissa = mp_min(((m.factor.mantissa >> 15) + 1) >> 1, 32767);
    const int32_t down = mp_max(15 + m.factor.down - m.factor.up, 1);
    for (int32_t batch = 0, place = 0; batch < m.batches; batch++) {
        for (int32_t row = 0, i = batch * m.left_step; row < m.rows; row++, i += m.depth) {
            for (int32_t column = 0, j = batch * m.right_step; column < m.columns; column++) {
                int64_t sum = 0;
                for (int32_t at = 0; at < m.depth; at++)
                    sum += (mp_load(left, m.left.bits, i + at) - m.left_zero) *
                           (mp_load(right, m.right.bits, j++) - m.right_zero);
                sum = ((sum * mantissa >> (down - 1)) + 1) >> 1;
                sum = sum < -65536 ? -65536 : sum > 65536 ? 65536 : sum;
                mp_store(arena + m.out.offset, m.out.bits, place++, mp_saturate((int32_t)sum, m.range));
            }
        }
    }
}
