// The tests know this file by its line numbers.
static int apples(void) {
    return 0;
}

static int pears(void) {
    return 0;
}

static int neither(void) {
    return 7;
}

int main(int argc, char **argv) {
    if (argv[1][0] == 'a')
        return apples();
    if (argv[1][0] == 'p')
        return pears();
    return neither();
}
