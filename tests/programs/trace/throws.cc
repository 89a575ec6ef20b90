// Calls `work` from destructors and handlers while an exception passes. Build with -O2.
#define SEPARATE extern "C" __attribute__((noipa))
// Keeps the call before it from being a tail call.
#define STAY() asm volatile("")

SEPARATE void work() { STAY(); }

struct Guard {
    ~Guard() { work(); }
};

SEPARATE void thrower(int left)
{
    Guard guard;
    if (!left)
        throw 1.0;
    thrower(left - 1);
}

SEPARATE void passer() { try { thrower(1); } catch (int) {} }
SEPARATE void rethrower() { try { passer(); } catch (...) { work(); throw; } }
SEPARATE void catcher() { try { rethrower(); } catch (double) { work(); } work(); STAY(); }

int main()
{
    catcher();
    work();
    return 0;
}
