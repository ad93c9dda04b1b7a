/* A loopback relay that holds requests back, so that a round trip takes that much longer.
 * Arguments: a listening descriptor, the server's port, the delay in microseconds.
 * It ends with its standard input. The delay is constant, so one queue is always in due order. */
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <time.h>
#include <unistd.h>

enum { MAX_FDS = 16384, MAX_EVENTS = 256, NS_PER_S = 1000000000 };

/* An empty chunk closes its descriptor, which so outlives everything queued for it. */
typedef struct Chunk {
    struct Chunk *next;
    int64_t due_ns;
    int fd;
    size_t size;
    char data[];
} Chunk;

static Chunk *first, *last;
static int poller, timer, peer_of[MAX_FDS], is_client[MAX_FDS];
static int64_t delay_ns;

static int64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * (int64_t)NS_PER_S + now.tv_nsec;
}

static void watch(int fd) {
    epoll_ctl(poller, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {.fd = fd}});
}

static void set_timer(void) {
    struct itimerspec when = {0};
    if (first) when.it_value = (struct timespec){first->due_ns / NS_PER_S, first->due_ns % NS_PER_S};
    timerfd_settime(timer, TFD_TIMER_ABSTIME, &when, NULL);
}

static void hold_back(int fd, const char *data, size_t size) {
    Chunk *chunk = malloc(sizeof *chunk + size);
    if (!chunk) abort();
    *chunk = (Chunk){NULL, now_ns() + delay_ns, fd, size};
    memcpy(chunk->data, data, size);
    if (first) {
        last = last->next = chunk;
    } else {
        first = last = chunk;
        set_timer();
    }
}

static void deliver_due(void) {
    while (first && first->due_ns <= now_ns()) {
        Chunk *chunk = first;
        first = chunk->next;
        if (chunk->size) send(chunk->fd, chunk->data, chunk->size, MSG_NOSIGNAL);
        else close(chunk->fd);
        free(chunk);
    }
    set_timer();
}

static void admit(int listener, struct sockaddr_in *address) {
    int ends[2] = {accept(listener, NULL, NULL), socket(AF_INET, SOCK_STREAM, 0)};
    if (connect(ends[1], (struct sockaddr *)address, sizeof *address)) abort();
    for (int end = 0; end < 2; end++) {
        int fd = ends[end];
        if (fd < 0 || fd >= MAX_FDS) abort();
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        peer_of[fd] = ends[!end];
        is_client[fd] = !end;
        watch(fd);
    }
}

static void retire(int fd) {
    epoll_ctl(poller, EPOLL_CTL_DEL, fd, NULL);
    peer_of[fd] = 0;
    hold_back(fd, "", 0);
}

static void pass_on(int fd) {
    static char data[1 << 16];
    int peer = peer_of[fd];
    if (!peer) return;
    ssize_t size = recv(fd, data, sizeof data, 0);
    if (size <= 0) {
        retire(fd);
        retire(peer);
    } else if (is_client[fd]) {
        hold_back(peer, data, size);
    } else {
        send(peer, data, size, MSG_NOSIGNAL);
    }
}

int main(int count, char **arguments) {
    if (count != 4) return 2;
    int listener = atoi(arguments[1]);
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons(atoi(arguments[2])),
                                  .sin_addr = {htonl(INADDR_LOOPBACK)}};
    delay_ns = atoll(arguments[3]) * 1000;
    poller = epoll_create1(0);
    timer = timerfd_create(CLOCK_MONOTONIC, 0);
    watch(STDIN_FILENO);
    watch(listener);
    watch(timer);
    for (;;) {
        struct epoll_event events[MAX_EVENTS];
        int ready = epoll_wait(poller, events, MAX_EVENTS, -1);
        for (int index = 0; index < ready; index++) {
            int fd = events[index].data.fd;
            if (fd == STDIN_FILENO) return 0;
            if (fd == listener) admit(listener, &address);
            else if (fd != timer) pass_on(fd);
        }
        /* Last, so that no event of this batch meets a descriptor that was closed and reused. */
        if (first && first->due_ns <= now_ns()) deliver_due();
    }
}
