# Jobs that are one request to an engine.

cimport cython
from libc.stdint cimport int64_t

import sys

from fastlock._errors import ClientClosed, failure_of


@cython.no_gc_clear
@cython.internal
cdef class Call(Job):
    cdef Session session
    cdef Waiter waiter  # Keeps the request's wake-up alive.
    cdef Request* request  # NULL when none is outstanding.
    cdef Outcome outcome
    cdef int64_t answer
    cdef bytes problem

    def __dealloc__(self):
        self.withdraw()

    cdef Request* stage(self, Waiter waiter, Verb verb, Grant* grant, int64_t now_ns) noexcept:
        self.waiter = waiter
        self.request = request_new(self.session.engine, verb, grant, now_ns)
        waiter.stage(self.session, self.request)
        return self.request

    cdef void take_answer(self, Engine* engine) noexcept:
        """Runs under the engine's mutex, so it must not touch a Python object."""

    cdef bint collect(self) except -1:
        """True once the request is answered and let go of."""
        cdef Engine* engine = self.session.engine
        cdef char* problem = NULL
        if self.session.is_inherited():
            raise ClientClosed("this call was begun before the process forked")
        pthread_mutex_lock(&engine.mutex)
        self.outcome = self.request.outcome
        if self.outcome != PENDING:
            self.answer = self.request.value
            problem, self.request.problem = self.request.problem, NULL
            self.take_answer(engine)
            drop_caller(engine, self.request)
            self.request = NULL
        engine_unlock(engine)
        if problem != NULL:
            self.problem = problem
            deallocate(problem)
        return self.outcome != PENDING

    cdef void withdraw(self) noexcept:
        cdef Request* request = self.request
        if request == NULL or self.session.is_inherited():
            return
        self.request = NULL
        self.waiter.flush()
        engine_lock(self.session.engine)
        if request.outcome == DONE and request.verb in (ACQUIRE, REENTER):
            give_back(self.session.engine, request.grant, 0)
        drop_caller(self.session.engine, request)
        engine_unlock(self.session.engine)

    cpdef abandon(self):
        self.withdraw()
        self.finished = True

    cdef object failure(self, str name):
        return failure_of(
            Outcome(self.outcome).name, name, self.problem, self.session.engine.timeout_ns / 1e9
        )


@cython.final
cdef class Query(Call):
    """Ask about a lock, or break it. The result is the script's answer."""
    cdef NamedTarget target
    cdef Verb verb
    cdef int64_t fingerprint

    def __cinit__(self, NamedTarget target not None, Verb verb, int64_t fingerprint=0):
        self.target = target
        self.verb = verb
        self.fingerprint = fingerprint

    cdef bint advance(self, Waiter waiter) except -1:
        cdef Grant* grant
        if self.request == NULL:
            self.session = self.target.client._session()
            grant = grant_new(
                name_copy(self.target.encoded), self.target.kind.record, False, self.target.group
            )
            self.stage(waiter, self.verb, grant, clock_ns()).fingerprint = self.fingerprint
            return False
        if not self.collect():
            return False
        if self.outcome != DONE:
            raise self.failure(self.target.name)
        self.value = self.answer
        return True


@cython.final
cdef class Pause(Call):
    """Sleep on an engine's wheel."""
    cdef int64_t until_ns

    def __cinit__(self, ClientCore client not None, int64_t until_ns):
        self.session = client._session()
        self.until_ns = until_ns

    cdef bint advance(self, Waiter waiter) except -1:
        if self.request == NULL:
            self.stage(waiter, PAUSE, NULL, 0).deadline_ns = self.until_ns
            return False
        return self.collect()


@cython.final
cdef class Close(Call):
    cdef ClientCore client

    def __cinit__(self, ClientCore client not None):
        self.client = client

    cdef bint advance(self, Waiter waiter) except -1:
        if sys.is_finalizing():  # The supervisor, which would answer, can no longer run.
            return True
        if self.request == NULL:
            self.session = self.client._session()
            self.session.begin_closing()
            if thread_role != CALLING:
                return True
            self.stage(waiter, AWAIT_CLOSE, NULL, 0)
            return False
        return self.collect()
