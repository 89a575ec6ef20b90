/* Reaches data in each of the ways that have a name: globals, frames, pointers, arrays and registers. */
#include <stdbool.h>
#include <stddef.h>

#define APART __attribute__((noinline))

enum colour { RED, GREEN = 5, BLUE = -2 };
typedef float quad __attribute__((vector_size(16)));

struct box { int min_x, min_y, max_x, max_y; };
struct entry { long key; unsigned char tag; bool is_used; enum colour colour; double weight; };
struct node { struct node *next; struct box *box; short marks[4]; };
struct list { struct node *head; size_t length; int (*measure)(const struct box *); };
struct span { const char *text; size_t length; };

int counter;
struct entry table[20];
static short grid[5][7];
struct box boxes[4] = {{1, 2, 30, 7}, {-4, 0, 9, 12}, {3, 3, 5, 8}, {0, -9, 2, 1}};
struct node nodes[4];
struct list list;
_Thread_local long per_thread = 3;
_Thread_local int history[6];

APART int area(const struct box *xy) {
    counter++;
    return (xy->max_x - xy->min_x) * (xy->max_y - xy->min_y);
}

static inline void widen(struct box *box, int by) {
    box->min_x -= by;
    if (box->max_y < 10)
        box->max_y += by;
}

APART void fill(int count) {
    for (int i = 0; i < count; i++) {
        table[i].key = i * 1000003L - 7;
        table[i].tag = 250 + i;
        table[i].is_used = i & 1;
        table[i].colour = i % 3 ? GREEN : BLUE;
        table[i].weight = i / 3.0;
        grid[i % 5][i % 7] -= i;
    }
}

APART void chain(struct list *into, int count) {
    for (int i = 0; i < count; i++) {
        struct node *node = &nodes[i];
        node->box = &boxes[i];
        node->marks[i] = -i;
        node->next = into->head;
        into->head = node;
        into->length++;
    }
    into->measure = area;
}

APART long walk(struct list *from) {
    long total = from->head->next->box->max_y;
    for (struct node *node = from->head; node; node = node->next) {
        widen(node->box, node->marks[1] + 1);
        total += from->measure(node->box);
    }
    return total;
}

APART double weigh(const struct entry *entries, int count, float scale) {
    double sum = 0;
    for (int i = 0; i < count; i++)
        if (entries[i].is_used)
            sum += entries[i].weight * scale;
    return sum;
}

APART quad blend(quad left, quad right, quad *out) {
    quad mixed = left * right + left;
    *out = mixed;
    return mixed - right;
}

APART int differences(const int *values, int *out, int count) {
    for (int i = 1; i < count; i++)
        *out++ = values[i] - values[i - 1];
    return values[3];
}

APART unsigned hash(struct span span) {
    static unsigned calls;
    unsigned state = ++calls;
    while (span.length--)
        state = state * 31 + *span.text++;
    return state;
}

APART int in_frame(int count) {
    int squares[8], steps[8];
    struct box local = boxes[count & 3];
    for (int i = 0; i < count; i++) {
        squares[i] = i * i;
        history[i % 6] += i;
    }
    per_thread += differences(squares, steps, count);
    widen(&local, steps[count - 2]);
    return area(&local) + steps[count / 2];
}

int main(int argc, char **argv) {
    quad kept;
    fill(argc + 7);
    chain(&list, argc + 3);
    long total = walk(&list) + weigh(table, argc + 5, 1.5f) + in_frame(argc + 6);
    total += blend((quad){1, 2.5f, argc, -4}, (quad){argc, 0.1f, 7, 8}, &kept)[1] + kept[2];
    total += hash((struct span){argv[0], argc + 4}) + grid[argc][argc];
    return total == 0;
}
