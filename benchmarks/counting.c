/* Starts a self-test on QEMU's Cortex-M boards. Writes to the file `ticks` how long YARDSTICK
 * instructions take, and how long the model does. */
#include <stdint.h>

int main(void);
int __real_model_run(const void *inputs, void *outputs, void *state, void *workspace);

enum { OPEN = 0x01, WRITE = 0x05, EXIT = 0x20, APPLICATION_EXIT = 0x20026, WRITE_BINARY = 5 };

static uint32_t ticks[2];

static uint32_t now(void) { return *(volatile uint32_t *)TIMER; }

static uintptr_t semihost(uintptr_t operation, uintptr_t a, uintptr_t b, uintptr_t c) {
    uintptr_t words[] = {a, b, c};
    register uintptr_t r0 __asm__("r0") = operation, r1 __asm__("r1") = (uintptr_t)words;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

int __wrap_model_run(const void *inputs, void *outputs, void *state, void *workspace) {
    uint32_t start = now();
    int result = __real_model_run(inputs, outputs, state, workspace);
    ticks[1] = now() - start;
    return result;
}

void _start(void) {
    *(volatile uint32_t *)0xE000ED88 |= 0xF << 20; /* turns on the FPU and Helium */
    __asm__ volatile("dsb; isb");
    uint32_t left = YARDSTICK - 2, start = now();
    __asm__ volatile("0: subs %0, #2; bne 0b" : "+r"(left) : : "cc");
    ticks[0] = now() - start;
    int status = main();
    uintptr_t file = semihost(OPEN, (uintptr_t) "ticks", WRITE_BINARY, 5);
    semihost(WRITE, file, (uintptr_t)ticks, sizeof ticks);
    semihost(EXIT, APPLICATION_EXIT, status, 0);
}

static void fault(void) { semihost(EXIT, APPLICATION_EXIT, 99, 0); }

static uint64_t stack[1024];
__attribute__((section(".vectors"), used)) static const struct {
    void *stack;
    void (*handlers[3])(void);
} vectors = {stack + 1024, {_start, fault, fault}};
