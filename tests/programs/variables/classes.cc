// References, base classes and namespaces.
#define APART __attribute__((noinline))

namespace stock { int sold[4]; }
struct Base { int id; long hidden; };
struct Derived : Base { long hidden; int *price; };

APART long sell(Derived &item, int &count, Base *base) {
    stock::sold[count & 3] += *item.price;
    item.Base::hidden += item.id;
    item.hidden -= count++;
    return base->hidden;
}

int main(int argc, char **) {
    int price = 7 * argc;
    Derived item{{argc, 2}, 3, &price};
    long sum = 0;
    for (int count = 0; count < 12 + argc;)
        sum += sell(item, count, &item);
    return sum == 0;
}
