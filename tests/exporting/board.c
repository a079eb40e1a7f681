/* All that the tests' programs have around them: a start, an output and an exit. There is no C
 * library on the Cortex-M and RISC-V boards, so a link shows that the archive needs none. */
#include <stddef.h>
#include <stdint.h>

int main(void);

#if defined(__arm__) && !defined(__linux__)

/* QEMU's semihosting. */
enum { OPEN = 0x01, WRITE = 0x05, EXIT = 0x20, APPLICATION_EXIT = 0x20026, WRITE_BINARY = 5 };

static uintptr_t host(uintptr_t operation, uintptr_t a, uintptr_t b, uintptr_t c) {
    uintptr_t words[] = {a, b, c};
    register uintptr_t r0 __asm__("r0") = operation, r1 __asm__("r1") = (uintptr_t)words;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

void put(const void *bytes, size_t count) {
    static const char name[] = "output";
    static uintptr_t file;
    if (!file) file = host(OPEN, (uintptr_t)name, WRITE_BINARY, sizeof name - 1);
    host(WRITE, file, (uintptr_t)bytes, count);
}

void _start(void) {
    *(volatile uint32_t *)0xE000ED88 |= 0xF << 20; /* turns on the FPU and Helium */
    __asm__ volatile("dsb; isb");
    host(EXIT, APPLICATION_EXIT, main(), 0);
}

static void fault(void) { host(EXIT, APPLICATION_EXIT, 99, 0); }

static uint64_t stack[32768];
__attribute__((section(".vectors"), used)) static const struct {
    void *stack;
    void (*handlers[3])(void);
} vectors = {stack + 32768, {_start, fault, fault}};

#elif defined(__riscv)

/* The two calls that QEMU's user mode answers for Linux. */
enum { WRITE = 64, EXIT = 93 };

static void host(uintptr_t call, uintptr_t a, uintptr_t b, uintptr_t c) {
    register uintptr_t a0 __asm__("a0") = a, a1 __asm__("a1") = b, a2 __asm__("a2") = c;
    register uintptr_t a7 __asm__("a7") = call;
    __asm__ volatile("ecall" : "+r"(a0) : "r"(a1), "r"(a2), "r"(a7) : "memory");
}

void put(const void *bytes, size_t count) { host(WRITE, 1, (uintptr_t)bytes, count); }

void start(void) { host(EXIT, main(), 0, 0); }

__asm__(".globl _start\n_start:\n"
        ".option push\n.option norelax\nla gp, __global_pointer$\n.option pop\n"
        "tail start");

#else

#include <stdio.h>

void put(const void *bytes, size_t count) { fwrite(bytes, 1, count, stdout); }

#endif
