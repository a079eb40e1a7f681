/* Runs the library called `model`, whose sizes are open, on each call in the file `input`.
 *
 * A call is its dimensions, whether to begin with no room at all, and each input after its length.
 * For each it puts the result code, the number of retries, the sizes, and the outputs. Every
 * buffer starts out as rubbish, and lies between bytes that must stay as they are. */
#include <stddef.h>

#include "model.h"

enum { RUBBISH = 0xA5, MARGIN = 64, TENSORS = MODEL_INPUTS + MODEL_OUTPUTS };

void put(const void *bytes, size_t count);
extern const uint8_t recorded[];
__asm__(".pushsection .rodata\nrecorded: .incbin \"input\"\n.popsection");

static uint8_t state[MODEL_STATE_BYTES + 1] __attribute__((aligned(64)));
static volatile uint8_t room[ROOM] __attribute__((aligned(64)));
static const uint8_t *next = recorded;
static model_sizes sizes;
static void *buffers[TENSORS + 1];
static size_t lengths[TENSORS + 1];

static uint32_t word(void) {
    next += 4;
    return next[-4] | next[-3] << 8 | next[-2] << 16 | (uint32_t)next[-1] << 24;
}

/* The last buffer is the workspace. Gives the end, or 0 if they do not fit. */
static size_t lay_out(void) {
    size_t place = MARGIN, i;
    int b;
    for (b = 0; b <= TENSORS; b++) {
        lengths[b] = b < TENSORS ? sizes.bytes[b] : sizes.workspace_bytes;
        buffers[b] = lengths[b] ? (void *)(room + place) : NULL;
        place += (lengths[b] + 2 * MARGIN) / MARGIN * MARGIN;
    }
    if (place > ROOM) return 0;
    for (i = 0; i < place; i++) room[i] = RUBBISH;
    return place;
}

static int is_intact(size_t end) {
    size_t i = 0;
    int b;
    for (b = 0; b <= TENSORS; b++) {
        for (; buffers[b] && room + i != buffers[b]; i++)
            if (room[i] != RUBBISH) return 0;
        i += lengths[b];
    }
    for (; i < end; i++)
        if (room[i] != RUBBISH) return 0;
    return 1;
}

int main(void) {
    const uint8_t *inputs[MODEL_INPUTS];
    int32_t report[2];
    size_t i, end;
    int b, call, is_mean;
    model_reset(state);
    for (call = 0; call < CALLS; call++) {
        for (b = 0; b < MODEL_DIMS; b++) sizes.dims[b] = word();
        is_mean = word();
        for (b = 0; b < MODEL_INPUTS; b++) i = word(), inputs[b] = next, next += i;
        report[0] = model_measure(&sizes), report[1] = 0;
        if (is_mean)
            for (sizes.workspace_bytes = 0, b = MODEL_INPUTS; b < TENSORS; b++) sizes.bytes[b] = 0;
        if (report[0] == MODEL_OK) do {
            if (!(end = lay_out())) return 51;
            for (b = 0; b < MODEL_INPUTS; b++)
                for (i = 0; i < lengths[b]; i++) ((volatile uint8_t *)buffers[b])[i] = inputs[b][i];
            report[0] = model_run_sized(&sizes, (const void *const *)buffers,
                                        buffers + MODEL_INPUTS, state, buffers[TENSORS]);
            if (!is_intact(end)) return 50;
        } while (report[0] == MODEL_ERROR_CAPACITY && ++report[1]);
        put(report, sizeof report);
        put(&sizes, sizeof sizes);
        for (b = MODEL_INPUTS; b < TENSORS && !report[0]; b++) put(buffers[b], lengths[b]);
    }
    return 0;
}
