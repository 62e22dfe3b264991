typedef struct {
    mp_dense data, hidden;
} mp_lstm_gate;


/* The strides count rows of the input and the output. `squashing` is the cell state's tanh. */
typedef struct {
    mp_lstm_gate input, forget, candidate, output;
    mp_sigmoid squashing;
    mp_tensor cell, out;
    mp_factor keeping, gaining, showing;
    mp_saturation cell_range, hidden_range;
    int32_t batches, steps, batch_stride, step_stride, depth, units, scratch;
} mp_lstm;


MP_INLINE int32_t mp_in_16_bits(int32_t value) { return mp_min(mp_max(value, -32768), 32767); }


/* A gate's values for one row, into one of the first two rows of scratch. It uses the third. */
MP_KERNEL void mp_open_gate(const mp_lstm *l, const mp_lstm_gate *gate, const int32_t moved[2],
                            int32_t into, int8_t *arena)
{
    mp_short *sums = (mp_short *)(void *)(arena + l->scratch) + into * l->units;
    const mp_short *others = (const mp_short *)(void *)(arena + l->scratch) + 2 * l->units;
    for (int32_t part = 0; part < 2; part++) {
        mp_dense d = part ? gate->hidden : gate->data;
        d.in.offset += moved[part];
        d.out.offset += 2 * l->units * (part ? 2 : into);
        mp_multiply_dense(&d, arena);
    }
    for (int32_t at = 0; at < l->units; at++) sums[at] = (int16_t)mp_in_16_bits(sums[at] + others[at]);
    mp_sigmoid s = l->squashing;
    s.in.offset = s.out.offset = l->scratch + 2 * l->units * into;
    s.factor = 3, s.shift = 0, s.is_tanh = gate == &l->candidate;
    mp_wide_sigmoid(&s, arena);
}


MP_KERNEL void mp_run_lstm(const mp_lstm *l, int8_t *arena)
{
    const int32_t units = l->units, bits = l->out.bits, size = bits >> 3;
    mp_short *first = (mp_short *)(void *)(arena + l->scratch), *second = first + units;
    for (int32_t batch = 0; batch < l->batches; batch++) {
        mp_short *cell = (mp_short *)(void *)(arena + l->cell.offset) + batch * units;
        int8_t *hidden = arena + l->input.hidden.in.offset + batch * units * size;
        mp_sigmoid s = l->squashing;
        s.in.offset = l->cell.offset + 2 * batch * units;
        for (int32_t step = 0; step < l->steps; step++) {
            const int32_t row = batch * l->batch_stride + step * l->step_stride;
            const int32_t moved[2] = {row * l->depth * size, batch * units * size};
            mp_open_gate(l, &l->input, moved, 0, arena);
            mp_open_gate(l, &l->candidate, moved, 1, arena);
            for (int32_t at = 0; at < units; at++)
                first[at] = (int16_t)mp_in_16_bits(mp_times(first[at] * second[at], l->gaining));
            mp_open_gate(l, &l->forget, moved, 1, arena);
            for (int32_t at = 0; at < units; at++) {
                const int32_t kept = mp_in_16_bits(mp_times(second[at] * cell[at], l->keeping));
                cell[at] = (int16_t)mp_saturate(kept + first[at], l->cell_range);
            }
            mp_open_gate(l, &l->output, moved, 1, arena);
            mp_wide_sigmoid(&s, arena);
            for (int32_t at = 0; at < units; at++) {
                const int32_t steps = mp_times(first[at] * second[at], l->showing);
                mp_store(hidden, bits, at, mp_saturate(steps, l->hidden_range));
            }
            memcpy(arena + l->out.offset + row * units * size, hidden, (size_t)(units * size));
        }
    }
}
