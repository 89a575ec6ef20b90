/* Code in which the obvious name is the wrong one. */
#include <stddef.h>
#include <string.h>

#define APART __attribute__((noinline))

struct link { struct link *next; long value; };
struct item { long before; struct link link; long after[3]; };
struct flags { unsigned low : 3, high : 9; int plain; };
struct packet { int length; short words[]; };
struct tagged {
    union { long whole; double real; char first; } as;
    union { int count; struct { short left, right; }; };
    int kind;
};

int depth = 40;
struct item items[3];
struct flags flags;
struct tagged tagged;
long storage[8];

/* The store changes the pointer from which `old` came. */
APART long relink(struct link *link, struct link **slot, struct link *other) {
    return link->next->value + ({
        struct link *old = link->next;
        *slot = other;
        old->value++;
    });
}

APART void move_on(struct link *link) { link->next = link->next->next; }

APART long across_call(struct link *link) {
    struct link *old = link->next;
    move_on(link);
    return old->value + link->next->value;
}

APART long container(struct link *link) {
    return ((struct item *)((char *)link - offsetof(struct item, link)))->before + ((long *)link)[3];
}

APART int outer_depth(void) { return depth++; }
static inline int twice(int depth) { return depth * 2 + outer_depth(); }

APART int hidden(int n) {
    int *global = &depth;
    volatile int depth = n;
    volatile int *outer = &depth;
    for (int i = 0; i < n; i++) {
        volatile int depth = i + *global;
        *outer += twice(depth);
        for (int i = 5; i < 7; i++)
            *global += i;
    }
    return depth;
}

/* Each case is reached by the table, and from the case before with other values. */
APART long fall_through(int which, struct link *a, struct link *b) {
    struct link *p = a;
    long sum = 0;
    switch (which) {
    case 0: p = b; sum += p->value; /* fall through */
    case 1: sum += p->next->value; p = p->next; /* fall through */
    case 2: sum ^= p->value; p = a->next; /* fall through */
    case 3: sum += p->value * 3; p = b->next; /* fall through */
    case 4: sum -= p->value; break;
    case 5: sum = b->value;
    }
    return sum + (which & 1 ? a : b)->value;
}

APART long threaded(const unsigned char *code, struct link *p) {
    static const void *const labels[] = {&&advance, &&add, &&stop};
    long sum = 0;
    goto *labels[*code++];
advance:
    p = p->next;
add:
    sum += p->value;
    goto *labels[*code++];
stop:
    return sum;
}

/* The table has distances from one label, as in glibc's printf. */
APART long by_distance(const unsigned char *code, struct link *p) {
    static const int distances[] = {&&advance - &&stop, &&add - &&stop, 0};
    long sum = 0;
    goto *(&&stop + distances[*code++]);
advance:
    p = p->next;
add:
    sum += p->value;
    goto *(&&stop + distances[*code++]);
stop:
    return sum;
}

APART int overlays(struct tagged *t, struct flags *f, int n) {
    t->as.real = n;
    t->as.first ^= 1;
    t->right = n;
    t->kind += t->count;
    f->high = n;
    f->plain += f->low;
    return t->as.whole > 0;
}

APART int open_ended(struct packet *packet, int n) {
    int sized[n];
    for (int i = 0; i < n; i++)
        packet->words[i] = sized[i] = i - packet->length;
    return packet->words[2] + sized[n / 2];
}

APART void copy(char *to, const char *from, struct item *item) {
    while ((*to++ = *from++))
        ;
    memcpy(item->after, storage, 16);
}

APART long shared_slots(int n) {
    long sum = 0;
    { struct link first = {&items[0].link, n}; sum += across_call(&first); }
    { struct link second = {&items[1].link, -n}; sum += across_call(&second); }
    { _Alignas(64) char aligned[64]; copy(aligned, "text", &items[n]); sum += aligned[n]; }
    return sum;
}

int main(int argc, char **argv) {
    for (int i = 0; i < 3; i++)
        items[i].link = (struct link){&items[(i + argc) % 3].link, 10 + i};
    struct link *a = &items[argc - 1].link, *b = &items[argc].link;
    long sum = relink(a, &a->next, &items[2].link) + across_call(a) + container(b) + hidden(argc + 1);
    for (int which = 0; which < 5 + argc; which++)
        sum += fall_through(which, a, b);
    sum += threaded((const unsigned char[]){1, 0, 1, 0, 2}, b) + overlays(&tagged, &flags, argc + 2);
    sum += by_distance((const unsigned char[]){1, 0, 1, 0, 2}, b);
    sum += open_ended((struct packet *)storage, argc + 4) + shared_slots(argc);
    return sum == 0 && argv[0];
}
