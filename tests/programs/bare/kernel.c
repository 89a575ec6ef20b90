// A kernel for 32 or 64 bits, which does what the first letter of its first argument says.
#include <stdint.h>

#define LOW(type, address) ((type *)(uintptr_t)(address))
#define PHYSICAL(pointer) ((uintptr_t)(pointer) - OFFSET)

static void out(uint16_t port, uint8_t value) { asm volatile("outb %0, %1" : : "a"(value), "Nd"(port)); }
static void out16(uint16_t port, uint16_t value) { asm volatile("outw %0, %1" : : "a"(value), "Nd"(port)); }
static uint8_t in(uint16_t port) {
    uint8_t value;
    asm volatile("inb %1, %0" : "=a"(value) : "Nd"(port));
    return value;
}

static void print(const char *text) {
    while (*text)
        out(0x3f8, *text++);
}

static void show(const char *name, uint32_t value) {
    print(name);
    for (int shift = 28; shift >= 0; shift -= 4)
        out(0x3f8, "0123456789abcdef"[value >> shift & 15]);
    print("\n");
}

static void leave(uint8_t code) { out(0xf4, code); }

static void information(uint32_t magic, uint32_t *info) {
    show("magic ", magic);
    show("flags ", info[0]);
    show("lower ", info[1]);
    show("device ", info[3]);
    print(LOW(char, info[4]));
    for (uint32_t *module = LOW(uint32_t, info[6]), left = info[5]; left--; module += 4) {
        show("\nmodule at ", module[0]);
        show("size ", module[1] - module[0]);
        show("begins ", *LOW(uint32_t, module[0]));
        print(LOW(char, module[2]));
    }
    for (uint32_t *entry = LOW(uint32_t, info[12]); (uintptr_t)entry < info[12] + info[11]; entry += 6)
        if (entry[5] == 1)
            show("\nusable from ", entry[1]);
    out16(0x510, 3);
    uint32_t size = 0;
    for (int shift = 0; shift < 32; shift += 8)
        size |= (uint32_t)in(0x511) << shift;
    show("fw_cfg's memory ", size);
    show("MiB above the first ", (info[2] + 512) >> 10);
    show("serial port ", *LOW(uint16_t, 0x400));
}

uint32_t factor = 3;

static uint32_t weigh(uint32_t number) {
    if (number % 4 == 0)
        return number * factor; // a quarter
    if (number > 1000)
        return 0; // never
    return number;
}

static uint32_t sum(void) {
    uint32_t total = 0;
    for (uint32_t number = 0; number < 1000; number++)
        total += weigh(number);
    return total;
}

static struct {
    uint16_t low, selector, kind, middle;
#ifdef __x86_64__
    uint64_t high;
#endif
} idt[64];

static void set_handler(int vector, void *handler) {
    uintptr_t address = (uintptr_t)handler;
    idt[vector] = (typeof(*idt)){address, 8, 0xee00, address >> 16};
#ifdef __x86_64__
    idt[vector].high = address >> 32;
#endif
    struct __attribute__((packed)) { uint16_t limit; void *base; } pointer = {sizeof idt - 1, idt};
    asm volatile("lidt %0" : : "m"(pointer));
}

static volatile uint32_t ticks;

__attribute__((interrupt)) static void tick(void *frame) {
    // The tenth masks the line.
    out(0x21, ++ticks < 10 ? 0xfe : 0xff);
    out(0x20, 0x20);
}

static void wait_for_ticks(void) {
    set_handler(32, tick);
    out(0x43, 0x34), out(0x40, 1193 & 255), out(0x40, 1193 >> 8);
    out(0x20, 0x11), out(0x21, 32), out(0x21, 4), out(0x21, 1), out(0x21, 0xfe);
    while (ticks < 10)
        asm volatile("sti; hlt; cli");
    show("ticks ", ticks);
}

extern uintptr_t root[];
extern uint64_t gdt[];

static void other_root(void) {
    static uintptr_t copy[4096 / sizeof *root] __attribute__((aligned(4096)));
    for (unsigned index = 0; index < sizeof copy / sizeof *copy; index++)
        copy[index] = root[index];
    show("root ", PHYSICAL(copy));
    asm volatile("mov %0, %%cr3" : : "r"(PHYSICAL(copy)) : "memory");
    weigh(1), weigh(2);
    asm volatile("mov %0, %%cr3" : : "r"(PHYSICAL(root)) : "memory");
    weigh(3);
}

static void in_ring_3(void) {
    sum();
    asm volatile("int $33");
}

static void back_in_ring_0(void) {
    weigh(1);
    leave(0);
}

static void enter_ring_3(void) {
    static char stacks[2][1024];
    static uint32_t tss[26] = {[2] = 0x10};
    *(void **)&tss[1] = stacks[1];
    gdt[5] = 0x89ull << 40 | (uint64_t)PHYSICAL(tss) << 16 | (sizeof tss - 1);
    set_handler(33, back_in_ring_0);
    asm volatile("ltr %w0; mov %w1, %%ds; push $0x23; push %2; push $2; push $0x1b; push %3;"
#ifdef __x86_64__
                 "iretq"
#else
                 "iret"
#endif
                 : : "r"(0x28), "r"(0x23), "r"(stacks + 2), "r"(in_ring_3) : "memory");
}

static uint8_t checksum(uint8_t *bytes, uint32_t length) { return length ? *bytes + checksum(bytes + 1, length - 1) : 0; }

static uint32_t *find_in_rom(const char *signature, uint32_t length) {
    uint32_t *place = LOW(uint32_t, 0xe0000);
    while (*place != *(uint32_t *)signature || checksum((uint8_t *)place, length))
        place += 4;
    return place;
}

// QEMU has the tables at the end of memory.
static void map_all_memory(void) {
#ifndef __x86_64__
    for (uint32_t index = 0; index < 768; index++)
        root[index] = index << 22 | 0x87;
#endif
}

static uint32_t *acpi_table(const char *signature) {
    map_all_memory();
    uint32_t *entry = LOW(uint32_t, find_in_rom("RSD ", 20)[4]) + 9;
    while (*LOW(uint32_t, *entry) != *(uint32_t *)signature)
        entry++;
    return LOW(uint32_t, *entry);
}

static void count_cpus(void) {
    uint32_t *madt = acpi_table("APIC"), *table = LOW(uint32_t, find_in_rom("_MP_", 16)[1]), cpus = 0;
    for (uint8_t *entry = (uint8_t *)(madt + 11); entry < (uint8_t *)madt + madt[1]; entry += entry[1])
        cpus += entry[0] == 0;
    show("ACPI's CPUs ", cpus);
    show("checksums ", checksum((uint8_t *)madt, madt[1]) | checksum((uint8_t *)table, table[1] & 0xffff));
    show("first CPU's flags ", table[11] >> 24);
    out16(acpi_table("FACP")[16], 0x2000);
}

static void suspend(void) {
    uint32_t *fadt = acpi_table("FACP");
    // mov $21, %al; out %al, $0xf4
    *LOW(uint32_t, 0x2005) = 0xf4e615b0;
    LOW(uint32_t, fadt[9])[3] = 0x2005;
    for (int alarm = 1; alarm <= 5; alarm += 2)
        out(0x70, alarm), out(0x71, 0xc0);
    out(0x70, 12), in(0x71);
    out(0x70, 11), out(0x71, 0x22);
    out16(fadt[14] + 2, 0x400);
    out16(fadt[16], 0x2400);
    for (;;) {}
}

static void echo_line(void) {
    for (char byte = 0; byte != '\n'; out(0x3f8, byte = in(0x3f8)))
        while (!(in(0x3fd) & 1)) {}
}

static void crash(void) {
    set_handler(0, tick);
    *LOW(int, 0x12345678) = 1; // unmapped
}

void main(uint32_t magic, uint32_t *info) {
    char *argument = LOW(char, info[4]);
    while (*argument && *argument++ != ' ') {}
    switch (*argument) {
    case 'i': information(magic, info); break;
    case 's': show("sum ", sum()); break;
    case 't': wait_for_ticks(); break;
    case 'r': other_root(); break;
    case 'u': enter_ring_3(); break;
    case 'p': count_cpus(); for (;;) {}
    case 'w': suspend(); break;
    case 'e': echo_line(); break;
    case 'c': crash(); break;
    case 'b': asm volatile("wrmsr" : : "c"(0x1d9), "a"(2), "d"(0)); break;
    default:
        for (int index = 0; index < 3; index++)
            LOW(uint16_t, 0xb8000)[81 + index] = 0x700 | "hi\33"[index];
        for (;;)
            asm volatile("hlt");
    }
    leave(3);
}
