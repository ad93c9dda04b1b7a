# An event loop's mailbox: one descriptor that wakes all of its rung sleepers in one callback.
# A post and its sleepers are used only on their loop's thread.

cimport cython
from cpython.exc cimport PyErr_SetFromErrno
from posix.unistd cimport close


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
        for sleeper in list(self.sleepers):  # Its loop was closed under them.
            (<LoopSleeper>sleeper).get_up()

    def __dealloc__(self):
        close(self.mailbox.fds[0])
        if self.mailbox.fds[1] != self.mailbox.fds[0]:
            close(self.mailbox.fds[1])

    cdef inline bint serves(self, object loop) noexcept:
        return self.loop is loop and self.generation == fork_generation

    def deliver(self):
        cdef Bell* bell
        cdef LoopSleeper sleeper
        if self.generation != fork_generation:  # The descriptor's signals are the parent's.
            if self.stop_watching is not None:
                self.stop_watching()
            return
        if list_first(&self.delivering) == NULL:
            wakeup_clear(self.mailbox.fds)
            pthread_mutex_lock(&bell_mutex)
            list_move(&self.mailbox.called, &self.delivering)
            self.mailbox.signalled = False
            pthread_mutex_unlock(&bell_mutex)
        try:
            while self.generation == fork_generation and list_first(&self.delivering) != NULL:
                bell = <Bell*>list_first(&self.delivering)
                sleeper = <LoopSleeper>bell.sleeper
                sleeper.get_up()
                sleeper.resume()
        except BaseException:  # Ctrl-C or SystemExit inside a task: the rest come next turn.
            wakeup_set(self.mailbox.fds)
            raise
        finally:
            send_gathered()
