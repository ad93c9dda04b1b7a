cimport cython

from fastlock._core.base.platform cimport deallocate
from fastlock._core.engine.door.terms cimport (
    COUNT_FREE, DONE, FORCE, INSPECT, PAUSE, RELEASE, RESIZE,
)
from fastlock._core.engine.door.lifecycle cimport timeout_ns_of
from fastlock._core.engine.door.calls cimport (
    Text, collect_answer, stage_query, stage_wait, withdraw_request,
)
from fastlock._core.api.target cimport ClientCore

from fastlock._errors import ClientClosed, failure_of


@cython.no_gc_clear
cdef class Call(Job):
    def __dealloc__(self):
        self.withdraw()

    cdef Caller* use(self, Waiter waiter) noexcept:
        self.waiter = waiter
        return &waiter.caller

    cdef bint collect(self) except -1:
        if self.handle.is_inherited():
            raise ClientClosed("this call was begun before the process forked")
        if not collect_answer(self.request, &self.answer):
            return False
        self.request = NULL
        if self.answer.problem != NULL:
            self.problem = self.answer.problem
            deallocate(self.answer.problem)
        return True

    cdef void withdraw(self) noexcept:
        cdef Request* request = self.request
        if request != NULL and not self.handle.is_inherited():
            self.request = NULL
            self.waiter.flush()
            withdraw_request(request)

    cpdef abandon(self):
        self.withdraw()
        self.finished = True

    cdef object failure(self, str name):
        timeout_s = timeout_ns_of(self.handle.engine) / 1e9
        return failure_of((<object>self.answer.outcome).name, name, self.problem, timeout_s)

    @cython.final
    cdef int refuse_if_closed(self, KeyTarget target) except -1:
        if target.client.closed_in is self.handle:
            self.abandon()
            raise failure_of("CLOSED", target.name, None, 0)
        return 0


@cython.final
cdef class Query(Call):
    def __cinit__(self, KeyTarget target not None, Verb verb, int64_t fingerprint=0, field=b""):
        if verb not in (INSPECT, COUNT_FREE, RESIZE, FORCE, RELEASE):
            raise ValueError(f"verb {verb} is not a query")
        self.target = target
        self.verb = verb
        self.fingerprint = fingerprint
        self.field = field

    cdef bint advance(self, Waiter waiter) except -1:
        if self.request == NULL:
            self.handle = self.target.client.session()
            self.refuse_if_closed(self.target)
            self.request = stage_query(
                self.handle.engine, self.use(waiter), &self.target.lock, self.verb,
                self.fingerprint, Text(self.field, len(self.field)), NULL,
            )
            return False
        if not self.collect():
            return False
        if self.answer.outcome != DONE:
            raise self.failure(self.target.name)
        self.value = self.answer.result.number
        return True


@cython.final
cdef class Promise(Job):
    def fulfil(self):
        self.is_fulfilled = True
        if self.waiter is not None:
            self.waiter.wake()

    cdef bint advance(self, Waiter waiter) except -1:
        self.waiter = waiter
        return self.is_fulfilled


@cython.final
cdef class Pause(Call):
    def __cinit__(self, ClientCore client not None, int64_t until_ns, KeyTarget awaited=None):
        self.handle = client.session()
        self.awaited = awaited
        self.until_ns = until_ns

    cdef bint advance(self, Waiter waiter) except -1:
        if self.request == NULL:
            self.request = stage_wait(
                self.handle.engine, self.use(waiter), PAUSE, self.until_ns,
                NULL if self.awaited is None else &self.awaited.lock,
            )
            return False
        return self.collect()
