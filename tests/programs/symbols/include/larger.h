extern volatile int picks;

template <typename T> __attribute__((noinline)) T larger(T a, T b) {  // enters int larger<int>(int, int) 4
    picks = picks + 1;                  // runs 5 // enters long larger<long>(long, long) 1
    return a > b ? a : b;
}
