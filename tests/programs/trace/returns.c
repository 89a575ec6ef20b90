// Reaches `leaf` by a call and by a tail call. Build with -O2.
#define SEPARATE __attribute__((noipa))
// Keeps the call before it from being a tail call.
#define STAY() asm volatile("")

SEPARATE int leaf(void) { return 1; }
SEPARATE void work(void) { STAY(); }
SEPARATE void mid(void) { leaf(); work(); STAY(); }
SEPARATE int by_tail_call(void) { return leaf(); }

int main(void)
{
    mid();
    mid();
    by_tail_call();
    work();
    return 0;
}
