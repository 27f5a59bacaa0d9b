/* A client and a slow server for each family of sockets, each with another way to wait. */
#include "common.h"
#include <arpa/inet.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/un.h>

static long delay_us;

OWN_FRAME void *answer(void *socket) {
    int client = accept((long)socket, NULL, NULL);
    if (client < 0) client = (long)socket;
    struct sockaddr_storage from;
    socklen_t size = sizeof from;
    char byte;
    MUST(recvfrom(client, &byte, 1, 0, (void *)&from, &size) == 1);
    doze(delay_us);
    MUST(sendto(client, &byte, 1, 0, (void *)&from, client == (long)socket ? size : 0) == 1);
    return NULL;
}

/* Starts a server at the address, which gets its port, and asks it. */
static int ask(int kind, void *address, socklen_t size) {
    int family = ((struct sockaddr *)address)->sa_family;
    long server = socket(family, kind, 0);
    MUST(bind(server, address, size) == 0 && getsockname(server, address, &size) == 0);
    MUST(kind == SOCK_DGRAM || listen(server, 8) == 0);
    start(answer, (void *)server);
    int client = socket(family, kind, 0);
    if (kind == SOCK_DGRAM) MUST(sendto(client, "?", 1, 0, address, size) == 1);
    else MUST(connect(client, address, size) == 0 && write(client, "?", 1) == 1);
    return client;
}

OWN_FRAME void over_tcp(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int events = epoll_create1(0), client = ask(SOCK_STREAM, &address, sizeof address);
    struct epoll_event event = {.events = EPOLLIN};
    MUST(epoll_ctl(events, EPOLL_CTL_ADD, client, &event) == 0 && epoll_wait(events, &event, 1, -1) == 1);
    measured("tcp_port", ntohs(address.sin_port));
}
OWN_FRAME void over_udp(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    MUST(recv(ask(SOCK_DGRAM, &address, sizeof address), &(char){0}, 1, 0) == 1);
    measured("udp_port", ntohs(address.sin_port));
}
OWN_FRAME void over_unix(void) {
    struct sockaddr_un address = {AF_UNIX, "server.sock"};
    MUST(poll(&(struct pollfd){ask(SOCK_STREAM, &address, sizeof address), POLLIN, 0}, 1, -1) == 1);
}
OWN_FRAME void each_family(long ms) {
    delay_us = ms * 1000;
    over_tcp();
    over_udp();
    over_unix();
}

MAIN(SCENARIO(each_family))
