/* Makes each of init's calls to the host, which must be a `nop` to every other process. */
int main(void) {
    for (long call = 0; call < 16; call++) {
        long answer = call;
        __asm__ volatile(".byte 0x0f, 0x1f, 0x84, 0x00, 0x52, 0x43, 0x4f, 0x56" : "+a"(answer) : "D"(0), "S"(0), "d"(0));
        if (answer != call) return 1;
    }
    return 42;
}
