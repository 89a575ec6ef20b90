#include "include/larger.h"

volatile int picks, steps, three = 3;
int other(int n);

namespace shapes {
struct Square {
    __attribute__((noinline)) explicit Square(int side) : side(side) {}  // enters shapes::Square::Square(int) 1
    int area() const;
    volatile int side;
};

__attribute__((noinline)) int Square::area() const {  // enters shapes::Square::area() const 1
    return side * side;                 // runs 1
}
}

__attribute__((noinline)) static int hidden(int n) {  // enters hidden(int) 1
    return n + steps;                   // runs 1
}

int main() {
    auto step = [](int n) {
        steps = steps + larger(n, +three);  // runs 3
    };
    step(three);
    step(three);
    step(three);
    picks = picks + 1;                  // runs 1
    larger<long>(three, steps);         // runs 1
    return shapes::Square(three).area() + other(three) + hidden(three) != 30;
}
