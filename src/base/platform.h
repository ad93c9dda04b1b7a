/* Everything that differs between POSIX systems. */
#include <Python.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

/* FASTLOCK_PORTABLE makes Linux take the branches of other systems, so that they can be tested.
   MSG_NOSIGNAL stays, since Linux has no SO_NOSIGPIPE to take its place. */
#ifdef FASTLOCK_PORTABLE
#undef CLOCK_BOOTTIME
#undef POLLRDHUP
#elif defined(__linux__)
#define USES_LINUX
#include <sys/epoll.h>
#include <sys/eventfd.h>
#endif

/* Leases must run down during suspend. Without CLOCK_BOOTTIME, the monotonic clock counts it. */
#ifndef CLOCK_BOOTTIME
#define CLOCK_BOOTTIME CLOCK_MONOTONIC
#endif
#ifndef POLLRDHUP
#define POLLRDHUP 0
#endif
#ifndef MSG_NOSIGNAL
#define MSG_NOSIGNAL 0
#endif

static inline int64_t clock_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static inline int64_t process_cpu_ns(void) {
    struct timespec used;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return (int64_t)used.tv_sec * 1000000000 + used.tv_nsec;
}

/* From the kernel, so two copies of one process differ. Where it refuses, only the clock does. */
static inline uint32_t random_bits(void) {
    uint32_t bits = (uint32_t)clock_ns();
    if (getentropy(&bits, sizeof bits) < 0) { /* It has left them as they were. */ }
    return bits;
}

static inline int current_processor(void) {
#ifdef USES_LINUX
    return sched_getcpu();
#else
    return 0;
#endif
}

/* A pollable flag: fds[0] turns readable once fds[1] is written. The two may be one descriptor. */
static inline int pollable_open(int fds[2]) {
#ifdef USES_LINUX
    fds[0] = fds[1] = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    return fds[0] < 0 ? -1 : 0;
#else
    if (pipe(fds) < 0) return -1;
    for (int end = 0; end < 2; end++) {
        fcntl(fds[end], F_SETFD, FD_CLOEXEC);
        fcntl(fds[end], F_SETFL, O_NONBLOCK);
    }
    return 0;
#endif
}

static inline void pollable_set(int fds[2]) {
    uint64_t one = 1;
    if (write(fds[1], &one, sizeof one) < 0) { /* Full, so already set. */ }
}

static inline void pollable_clear(int *fds) {
    uint64_t written[16];
    if (read(fds[0], written, sizeof written) < 0) { /* Already clear. */ }
}

/* A descriptor that is readable while one that it watches is; -1 where there is none. */
static inline int watcher_open(void) {
#ifdef USES_LINUX
    return epoll_create1(EPOLL_CLOEXEC);
#else
    return -1;
#endif
}

/* With `once`, until watcher_take has reported it. Closing `fd` ends the watch. */
static inline int watcher_add(int watcher_fd, int fd, int once) {
#ifdef USES_LINUX
    struct epoll_event event = {EPOLLIN | (once ? EPOLLONESHOT : 0), {.fd = fd}};
    return epoll_ctl(watcher_fd, EPOLL_CTL_MOD, fd, &event) == 0 ||
           epoll_ctl(watcher_fd, EPOLL_CTL_ADD, fd, &event) == 0;
#else
    return 0;
#endif
}

#define MAX_READY_FDS 32

/* Puts the readable ones in `fds`, and returns their number. It does not wait. */
static inline int watcher_take(int watcher_fd, int fds[MAX_READY_FDS]) {
    int count = 0;
#ifdef USES_LINUX
    struct epoll_event events[MAX_READY_FDS];
    count = epoll_wait(watcher_fd, events, MAX_READY_FDS, 0);
    for (int index = 0; index < count; index++) fds[index] = events[index].data.fd;
#endif
    return count < 0 ? 0 : count;
}

/* Lets a socket's recv wait for so long, which costs less than a poll before it. Every other call
   must then pass MSG_DONTWAIT, which only Linux honours throughout. */
static inline int let_receive_wait(int fd, int timeout_ms) {
#ifdef USES_LINUX
    struct timeval timeout = {timeout_ms / 1000, timeout_ms % 1000 * 1000};
    return setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout) == 0 &&
           fcntl(fd, F_SETFL, 0) == 0;
#else
    return 0;
#endif
}

/* Critical sections are far shorter than a sleep, so spin first where the C library can. */
static inline void mutex_init(pthread_mutex_t *mutex) {
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
#if defined(USES_LINUX) && defined(__GLIBC__)
    pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_ADAPTIVE_NP);
#endif
    pthread_mutex_init(mutex, &attributes);
    pthread_mutexattr_destroy(&attributes);
}

/* The thread starts with every signal blocked, so that Ctrl-C lands on a Python thread. */
static inline int thread_start(pthread_t *thread, void *(*body)(void *), void *argument) {
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    int error = pthread_create(thread, NULL, body, argument);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return error;
}

/* macOS sends SIGPIPE to the process, past the writer's mask, unless the socket has this option. */
static inline void forgo_sigpipe(int fd) {
#ifdef SO_NOSIGPIPE
    int on = 1;
    setsockopt(fd, SOL_SOCKET, SO_NOSIGPIPE, &on, sizeof on);
#endif
}

/* Around a write that cannot pass MSG_NOSIGNAL. If it has failed, its SIGPIPE is discarded. */
static inline void hold_back_sigpipe(sigset_t *previous) {
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &only, previous);
}

static inline void restore_sigpipe(sigset_t *previous, int has_failed) {
    sigset_t signals;
    int number;
    if (sigismember(previous, SIGPIPE)) return;
    if (has_failed && sigpending(&signals) == 0 && sigismember(&signals, SIGPIPE)) {
        sigemptyset(&signals);
        sigaddset(&signals, SIGPIPE);
        sigwait(&signals, &number);
    }
    pthread_sigmask(SIG_SETMASK, previous, NULL);
}

static inline int64_t atomic_read(int64_t *number) {
    return __atomic_load_n(number, __ATOMIC_RELAXED);
}

static inline int atomic_replace(int64_t *number, int64_t expected, int64_t value) {
    return __sync_bool_compare_and_swap(number, expected, value);
}

static inline int64_t atomic_add(int64_t *number, int64_t amount) {
    return __atomic_add_fetch(number, amount, __ATOMIC_RELAXED);
}
