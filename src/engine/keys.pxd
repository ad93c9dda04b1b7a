# The keys, channels, fields and Cluster slots that derive from a lock's name.

from libc.stdint cimport uint16_t, uint64_t

from fastlock._core.base.buffer cimport Buffer
from fastlock._core.engine.types cimport Engine, Grant, HelperKey, Name

# Python and Lua are given these. Every channel of offers begins as Redisson's channel of the plain
# lock does, so that an ACL which allows the one allows the other.
cdef const char* LOCK_CHANNEL
cdef const char* TWIN_SUFFIX

# The Cluster slot: of the text in the first pair of braces, if there is any.
cdef uint16_t slot_of(const char* key, size_t size) noexcept nogil


cdef inline char* name_bytes(Name* name) noexcept nogil:
    return <char*>name + sizeof(Name)


# Redisson's rule for a helper key or channel: braces go round a name that has none. That gives "a"
# and "{a}" the same one. With `unique`, a plus sign follows a name that has its own braces.
cdef void put_tagged(Buffer* buffer, const char* prefix, Name* name, bint unique) noexcept nogil

cdef void put_tagged_argument(
    Buffer* buffer, const char* prefix, Name* name, bint unique
) noexcept nogil

# As one argument.
cdef void put_helper_key(
    Engine* engine, Buffer* buffer, HelperKey* key, Grant* grant
) noexcept nogil

# The owner and then the suffix, not as an argument. It reads only what never changes.
cdef void put_own_field(Engine* engine, Buffer* buffer, Grant* grant) noexcept nogil

# The owner and then the suffix, as one argument.
cdef void put_field(
    Engine* engine, Buffer* buffer, uint64_t number, const char* suffix
) noexcept nogil

# The bare name of the channel on which this waiter hears of a release.
cdef void put_waiting_channel(Engine* engine, Buffer* buffer, Grant* grant) noexcept nogil

# The bare name of the channel on which this client is offered the lock.
cdef void put_offer_channel(Engine* engine, Buffer* buffer, Name* name) noexcept nogil


cdef inline size_t name_size(Name* name) noexcept nogil:
    return name.entry.size


cdef inline uint16_t slot_of_name(Name* name) noexcept nogil:
    return name.slot
