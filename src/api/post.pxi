# An event loop's mailbox: one descriptor that wakes all of its rung sleepers in one callback.
# A post and its sleepers are used only on their loop's thread.

cimport cython
from cpython.exc cimport PyErr_SetFromErrno
from posix.unistd cimport close

cdef extern from "Python.h":
    int PyContext_Enter(object context) except -1
    int PyContext_Exit(object context) except -1


@cython.internal
cdef class LoopSleeper(Sleeper):
    cdef Post post

    cdef bint lie_down(self, Post post) except -1:
        """Submit what is staged and wait for the post. False if the bell has already rung."""
        if list_first(&post.delivering) != NULL:
            self.gather()
        else:
            self.flush()
        self.post = post
        post.sleepers.add(self)
        if bell_arm(&self.bell, &post.mailbox):
            return True
        post.sleepers.discard(self)
        return False

    cdef get_up(self):
        if self.post is not None and self.generation == fork_generation:
            bell_disarm(&self.bell)
            self.post.sleepers.discard(self)

    cdef resume(self):
        raise NotImplementedError


@cython.final
@cython.no_gc_clear
@cython.internal
cdef class Post:
    cdef Mailbox mailbox
    cdef Hook delivering
    cdef set sleepers  # Keeps them, and so their tasks, alive.
    cdef object loop
    cdef object stop_watching
    cdef unsigned int generation
    cdef object __weakref__

    def __cinit__(self, loop):
        self.loop = loop
        self.sleepers = set()
        self.generation = fork_generation
        list_init(&self.mailbox.called)
        list_init(&self.delivering)
        if wakeup_open(self.mailbox.fds) < 0:
            self.mailbox.fds[0] = self.mailbox.fds[1] = -1
            PyErr_SetFromErrno(OSError)

    def __del__(self):
        for sleeper in list(self.sleepers or ()):  # Its loop was closed under them.
            (<LoopSleeper>sleeper).get_up()

    def __dealloc__(self):
        if self.sleepers is None:  # __cinit__ never ran.
            return
        close(self.mailbox.fds[0])
        if self.mailbox.fds[1] != self.mailbox.fds[0]:
            close(self.mailbox.fds[1])

    cdef inline bint serves(self, object loop) noexcept:
        return self.loop is loop and self.generation == fork_generation

    def deliver_reentrantly(self):
        """With nest_asyncio, a task that is resumed here may run the loop, and so this reader,
        again. The reader's context cannot be entered twice, so it is left meanwhile."""
        context = <object>running_context()
        PyContext_Exit(context)
        try:
            self.deliver()
        finally:
            PyContext_Enter(context)

    cpdef deliver(self):
        """The descriptor stays readable until the last sleeper's turn. So if a task raises Ctrl-C
        or SystemExit, or runs a nested loop, the rest are resumed by the next call."""
        cdef LoopSleeper sleeper
        if self.generation != fork_generation:  # The descriptor's signals are the parent's.
            if self.stop_watching is not None:
                self.stop_watching()
            return
        if list_first(&self.delivering) == NULL:
            pthread_mutex_lock(&bell_mutex)
            list_move(&self.mailbox.called, &self.delivering)
            pthread_mutex_unlock(&bell_mutex)
            self.clear_if_delivered()
        try:
            while self.generation == fork_generation and list_first(&self.delivering) != NULL:
                sleeper = <LoopSleeper>(<Bell*>list_first(&self.delivering)).sleeper
                sleeper.get_up()
                self.clear_if_delivered()
                sleeper.resume()
        finally:
            send_gathered()

    cdef inline void clear_if_delivered(self) noexcept:
        if list_first(&self.delivering) == NULL:
            pthread_mutex_lock(&bell_mutex)
            if list_first(&self.mailbox.called) == NULL:
                wakeup_clear(self.mailbox.fds)
                self.mailbox.signalled = False
            pthread_mutex_unlock(&bell_mutex)
