# The keys, channels, fields and Cluster slots that derive from a lock's name.

from libc.stdint cimport uint16_t, uint64_t

from fastlock._core.base.buffer cimport Buffer
from fastlock._core.engine.types cimport Engine, Grant, Name

# The Cluster slot: of the text in the first pair of braces, if there is any.
cdef uint16_t slot_of(const char* key, size_t size) noexcept nogil


cdef inline char* name_bytes(Name* name) noexcept nogil:
    return <char*>name + sizeof(Name)


# Redisson's rule for a helper key or channel: braces go round a name that has none.
cdef void put_tagged(Buffer* buffer, const char* prefix, Name* name) noexcept nogil

cdef void put_tagged_argument(Buffer* buffer, const char* prefix, Name* name) noexcept nogil

# The owner and then the suffix, as one argument.
cdef void put_field(
    Engine* engine, Buffer* buffer, uint64_t number, const char* suffix
) noexcept nogil

# The bare name of the channel on which this waiter hears of a release.
cdef void put_waiting_channel(Engine* engine, Buffer* buffer, Grant* grant) noexcept nogil


cdef inline size_t name_size(Name* name) noexcept nogil:
    return name.entry.size
