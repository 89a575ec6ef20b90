// Recurses 5,000 deep.
int down(int left) { return left ? down(left - 1) : 0; }

int main(void) { return down(5000); }
