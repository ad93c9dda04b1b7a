# Reads and writes through the OpenSSL that Python's ssl module has loaded, without the GIL.
#
# One thread at a time may use an SSL object. The functions are set once, with the GIL.

cdef enum:
    BROKEN = -1

# False unless that library exports them, and has this version.
cdef bint openssl_find(const char* module_path, unsigned long version) noexcept

# These return the bytes moved, 0 when it would block, or BROKEN. A read takes one record.
cdef ssize_t openssl_write(void* ssl, const char* data, size_t size) noexcept nogil

cdef ssize_t openssl_read(void* ssl, char* data, size_t size) noexcept nogil
