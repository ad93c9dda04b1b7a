from libc.limits cimport INT_MAX
from posix.dlfcn cimport RTLD_LAZY, dlopen, dlsym

from fastlock._core.base.platform cimport hold_back_sigpipe, restore_sigpipe, sigset_t

ctypedef int (*Transfer)(void* ssl, char* data, int size) noexcept nogil
ctypedef int (*GetError)(void* ssl, int result) noexcept nogil
ctypedef void (*ClearErrors)() noexcept nogil
ctypedef unsigned long (*GetVersion)() noexcept nogil

cdef enum:
    WANT_READ = 2
    WANT_WRITE = 3

cdef Transfer ssl_read, ssl_write
cdef GetError get_error
cdef ClearErrors clear_errors


cdef bint openssl_find(const char* module_path, unsigned long version) noexcept:
    global ssl_read, ssl_write, get_error, clear_errors
    cdef void* module = dlopen(module_path, RTLD_LAZY)  # It is loaded already.
    cdef void* get_version = NULL if module == NULL else dlsym(module, "OpenSSL_version_num")
    if get_version == NULL or (<GetVersion>get_version)() != version:
        return False
    ssl_read = <Transfer>dlsym(module, "SSL_read")
    ssl_write = <Transfer>dlsym(module, "SSL_write")
    get_error = <GetError>dlsym(module, "SSL_get_error")
    clear_errors = <ClearErrors>dlsym(module, "ERR_clear_error")
    return ssl_read != NULL and ssl_write != NULL and get_error != NULL and clear_errors != NULL


cdef ssize_t transfer(Transfer move, void* ssl, char* data, size_t size) noexcept nogil:
    clear_errors()  # They are kept by thread, and one of the caller's own would be taken for ours.
    cdef sigset_t signals
    hold_back_sigpipe(&signals)  # Even a read can write, to send an alert.
    cdef int moved = move(ssl, data, <int>min(size, <size_t>INT_MAX))
    restore_sigpipe(&signals, moved <= 0)
    if moved > 0:
        return moved
    cdef int error = get_error(ssl, moved)
    clear_errors()
    return 0 if error == WANT_READ or error == WANT_WRITE else BROKEN


cdef ssize_t openssl_write(void* ssl, const char* data, size_t size) noexcept nogil:
    cdef size_t sent = 0
    cdef ssize_t moved = 1
    while sent < size and moved > 0:  # Each call writes one record.
        moved = transfer(ssl_write, ssl, <char*>data + sent, size - sent)
        sent += max(0, moved)
    return BROKEN if moved == BROKEN else <ssize_t>sent


cdef ssize_t openssl_read(void* ssl, char* data, size_t size) noexcept nogil:
    return transfer(ssl_read, ssl, data, size)
