/* Uses segments as a 32-bit process can, and prints what comes of each use. */
#define _GNU_SOURCE
#include <asm/ldt.h>
#include <err.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { CODE_64 = 0x33 };

static sigjmp_buf resume;
static volatile long trap, error_code;
static unsigned char data[0x11000] __attribute__((aligned(4096)));
static __thread int own = 5;

static void caught(int number, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    trap = registers[REG_TRAPNO], error_code = registers[REG_ERR];
    siglongjmp(resume, number);
}

#define TRY(title, ...) \
    do { \
        unsigned value = 0; \
        if (sigsetjmp(resume, 1) == 0) { \
            __VA_ARGS__; \
            printf("%s: %#x\n", title, value); \
        } else \
            printf("%s: trap %ld, error %#lx\n", title, trap, error_code); \
    } while (0)

static unsigned short declare(int number, struct user_desc entry) {
    entry.entry_number = number;
    if (syscall(SYS_modify_ldt, 0x11, &entry, sizeof entry))
        err(1, "modify_ldt");
    return number << 3 | 7;
}

static unsigned load(unsigned short selector, unsigned offset) {
    __asm__ volatile("mov %w1, %%fs; mov %%fs:(%0), %0" : "+r"(offset) : "r"(selector) : "memory");
    return offset;
}

/* Through ES, which string instructions use. */
static void fill(unsigned short selector, unsigned offset, unsigned count) {
    __asm__ volatile("mov %w2, %%es; rep stosb; push %%ds; pop %%es"
                     : "+D"(offset), "+c"(count) : "r"(selector), "a"(0x5a) : "memory");
}

static unsigned call_far(unsigned short selector, unsigned offset, unsigned value) {
    struct { uint32_t offset; uint16_t selector; } target = {offset, selector};
    __asm__ volatile("lcall *%1" : "+a"(value) : "m"(target) : "ecx", "memory", "cc");
    return value;
}

static void *count_in_thread(void *rounds) {
    for (int i = 0; i < (int)rounds; i++)
        *(volatile int *)&own += 1;
    return (void *)own;
}

int main(void) {
    struct sigaction action = {.sa_sigaction = caught, .sa_flags = SA_SIGINFO};
    for (int i = 0; i < 4; i++)
        sigaction((int[]){SIGSEGV, SIGBUS, SIGILL, SIGFPE}[i], &action, NULL);
    for (unsigned i = 0; i < sizeof data; i++)
        data[i] = i * 7;
    unsigned base = (unsigned)data;

    unsigned short small = declare(0, (struct user_desc){.base_addr = base, .limit = 99, .seg_32bit = 1});
    unsigned short fixed = declare(1, (struct user_desc){.base_addr = base, .limit = 99, .read_exec_only = 1});
    unsigned short down = declare(2, (struct user_desc){.base_addr = base, .limit = 99, .contents = 1});
    unsigned short absent = declare(3, (struct user_desc){.base_addr = base, .limit = 99, .seg_not_present = 1});
    TRY("last word", value = load(small, 96));
    TRY("past the limit", value = load(small, 97));
    TRY("null", value = load(0, base));
    TRY("beyond the table", value = load(0x107, 0));
    TRY("the kernel's", value = load(0x18, base));
    TRY("not present", value = load(absent, 0));
    TRY("expands down", value = load(down, 100));
    TRY("below its limit", value = load(down, 99));
    TRY("above 64 KiB", value = load(down, 0xfffd));
    TRY("fill", fill(small, 90, 10); value = load(small, 88));
    TRY("fill too far", fill(small, 80, 21));
    TRY("how far it got", value = load(small, 78));
    TRY("read only", fill(fixed, 0, 1));
    TRY("lsl", __asm__ volatile("lsl %1, %0" : "+r"(value) : "r"((unsigned)small)));
    TRY("lar", __asm__ volatile("lar %1, %0" : "+r"(value) : "r"((unsigned)down)); value &= 0xf0ff00);
    TRY("bound", __asm__ volatile("bound %0, %1" : : "r"(9), "m"((int[2]){1, 8})));
    TRY("into", __asm__ volatile("mov $127, %%al; inc %%al; into" : : : "eax", "cc"));
    TRY("decimal", __asm__ volatile("mov $0x38, %%al; add $0x45, %%al; daa; aam" : "+a"(value) : : "cc"));

    unsigned char *code = mmap(NULL, 4096, 7, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    /* mov cx, 300; 1: add ax, cx; loop 1b; retfd; jmp 0x200 */
    memcpy(code, "\xb9\x2c\x01\x01\xc8\xe2\xfc\x66\xcb\xe9\xf4\x01", 12);
    /* mov ecx, 300; 1: shl rax, 33; shr rax, 32; loop 1b; inc eax; retfd */
    memcpy(code + 16, "\xb9\x2c\x01\0\0\x48\xc1\xe0\x21\x48\xc1\xe8\x20\xe2\xf6\xff\xc0\xcb", 18);
    unsigned short code_16 = declare(4, (struct user_desc){.base_addr = (unsigned)code, .limit = 255, .contents = 2});
    TRY("16-bit code", value = call_far(code_16, 0, 0x12340000));
    TRY("out of its segment", value = call_far(code_16, 9, 0));
    TRY("64-bit code", value = call_far(CODE_64, (unsigned)code + 16, 3));
    TRY("a call of data", value = call_far(small, 0, 0));

    pthread_t threads[2];
    for (int i = 0; i < 2; i++)
        pthread_create(&threads[i], NULL, count_in_thread, (void *)(3000000 << i));
    for (int i = 0; i < 2; i++)
        TRY("thread-local", pthread_join(threads[i], (void **)&value); value += own);
}
