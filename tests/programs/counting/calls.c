/* calls N: N calls of getppid, a few datagrams to itself, and long enough in user mode for timer ticks. */
#include <netinet/in.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

int main(int argc, char **argv) {
    for (int i = atoi(argv[argc - 1]); i > 0; i--)
        getppid();
    struct sockaddr_in self = {AF_INET, htons(9), {htonl(INADDR_LOOPBACK)}, {0}};
    int udp = socket(AF_INET, SOCK_DGRAM, 0);
    bind(udp, (struct sockaddr *)&self, sizeof self);
    for (int i = 0; i < 5; i++)
        sendto(udp, "", 1, 0, (struct sockaddr *)&self, sizeof self);
    for (volatile int i = 0; i < 5000000; i++) {}
}
