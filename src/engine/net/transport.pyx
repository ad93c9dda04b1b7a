from cpython.buffer cimport PyBUF_READ, PyBUF_WRITE
from cpython.memoryview cimport PyMemoryView_FromMemory
from cpython.pythread cimport PyThread_get_thread_ident
from cpython.ref cimport Py_DECREF
from libc.errno cimport EAGAIN, EINTR, errno

from fastlock._core.base.platform cimport (
    MSG_DONTWAIT, MSG_NOSIGNAL, POLLIN, SHUT_RDWR, hold_back_sigpipe, poll, pollfd, recv,
    restore_sigpipe, send, shutdown, sigset_t,
)
from fastlock._core.base.fork cimport forget_private_fd, fork_generation
from fastlock._core.base.openssl cimport BROKEN, openssl_read, openssl_write
from fastlock._core.engine.events cimport TLS_DROPPED, emit

import sys

cdef extern from "Python.h":
    bint is_sigpipe_ignored "(PyOS_getsig(SIGPIPE) == SIG_IGN)"

cdef dict interruptions = {}  # By thread: what a handler raised there. The GIL guards it.


cdef int raise_interruption() except -1:
    if interruptions and PyThread_get_thread_ident() in interruptions:
        raise interruptions.pop(PyThread_get_thread_ident())
    return 0


cdef ssize_t call_ssl_module(void* tls, char* data, size_t size, bint sending) noexcept with gil:
    try:
        channel = <object>tls
        if sending:
            return channel.write(PyMemoryView_FromMemory(data, size, PyBUF_READ))
        return channel.read(size, PyMemoryView_FromMemory(data, size, PyBUF_WRITE)) or BROKEN
    except BaseException as error:
        # A signal handler's exception has come through a frame of its own, unless it is in C.
        if error.__traceback__.tb_next is not None or not isinstance(error, OSError):
            interruptions[PyThread_get_thread_ident()] = error
            return BROKEN
        ssl = sys.modules["ssl"]
        return 0 if isinstance(error, (ssl.SSLWantReadError, ssl.SSLWantWriteError)) else BROKEN


cdef ssize_t move_through_tls(void* tls, char* data, size_t size, bint sending) noexcept nogil:
    cdef unsigned int generation = fork_generation
    cdef bint masks = not is_sigpipe_ignored  # A handler, and its children, would inherit the mask.
    cdef sigset_t signals
    if masks:
        hold_back_sigpipe(&signals)
    cdef ssize_t moved = call_ssl_module(tls, data, size, sending)
    if masks:
        restore_sigpipe(&signals, moved <= 0)
    return moved if generation == fork_generation else FORKED


cdef inline ssize_t socket_result(ssize_t moved) noexcept nogil:
    if moved > 0:
        return moved
    return 0 if moved < 0 and (errno == EAGAIN or errno == EINTR) else BROKEN


cdef ssize_t transport_send(Transport* transport, char* data, size_t size) noexcept nogil:
    if transport.ssl != NULL:
        return openssl_write(transport.ssl, data, size)
    if transport.tls != NULL:
        return move_through_tls(transport.tls, data, size, True)
    return socket_result(send(transport.fd, data, size, MSG_DONTWAIT | MSG_NOSIGNAL))


cdef ssize_t transport_receive(
    Transport* transport, char* data, size_t size, bint waits
) noexcept nogil:
    cdef pollfd readable = pollfd(transport.fd, POLLIN, 0)
    if waits and not transport.can_wait and poll(&readable, 1, LONE_WAIT_MS) <= 0:
        return 0
    if transport.ssl != NULL:
        return openssl_read(transport.ssl, data, size)
    if transport.tls != NULL:
        return move_through_tls(transport.tls, data, size, False)
    return socket_result(recv(transport.fd, data, size, 0 if waits else MSG_DONTWAIT))


cdef void transport_close(Engine* engine, Connection* conn) noexcept nogil:
    shutdown(conn.fd, SHUT_RDWR)
    forget_private_fd(conn.fd, conn.tls == NULL)
    if conn.tls != NULL and not conn.io_in_progress:
        emit(engine, TLS_DROPPED, conn.node).tls = conn.tls
    conn.fd = -1
    conn.tls = conn.ssl = NULL


cdef void close_tls(void* tls) noexcept with gil:
    channel = <object>tls
    Py_DECREF(channel)
    channel.close()
