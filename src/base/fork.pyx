from posix.unistd cimport close

from fastlock._core.base.platform cimport (
    mutex_init, pthread_atfork, pthread_mutex_lock, pthread_mutex_t, pthread_mutex_unlock,
    reallocate,
)

fork_generation = 0

cdef pthread_mutex_t private_fds_mutex  # Guards the next two.
cdef int* private_fds = NULL
cdef int private_fd_count = 0


cdef void keep_from_children(int fd) noexcept nogil:
    global private_fds, private_fd_count
    pthread_mutex_lock(&private_fds_mutex)
    private_fds = <int*>reallocate(private_fds, (private_fd_count + 1) * sizeof(int))
    private_fds[private_fd_count] = fd
    private_fd_count += 1
    pthread_mutex_unlock(&private_fds_mutex)


cdef void forget_private_fd(int fd, bint and_close) noexcept nogil:
    global private_fd_count
    cdef int index
    pthread_mutex_lock(&private_fds_mutex)
    for index in range(private_fd_count):
        if private_fds[index] == fd:
            private_fd_count -= 1
            private_fds[index] = private_fds[private_fd_count]
            if and_close:
                close(fd)
            break
    pthread_mutex_unlock(&private_fds_mutex)


cdef void before_fork() noexcept nogil:
    pthread_mutex_lock(&private_fds_mutex)


cdef void after_fork_in_parent() noexcept nogil:
    pthread_mutex_unlock(&private_fds_mutex)


cdef void after_fork_in_child() noexcept nogil:
    global fork_generation, private_fd_count
    cdef int index
    fork_generation += 1
    for index in range(private_fd_count):
        close(private_fds[index])  # Never shutdown(): that would reach the parent's socket.
    private_fd_count = 0
    mutex_init(&private_fds_mutex)


mutex_init(&private_fds_mutex)
pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child)
