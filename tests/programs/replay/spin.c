/* Runs some hundred million instructions, none of which touches a vector register. */
int main(void) {
    for (volatile long round = 0; round < 20000000; round++) {
    }
    return 0;
}
