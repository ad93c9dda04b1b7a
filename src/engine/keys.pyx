from libc.stdint cimport uint8_t
from libc.string cimport memchr, strlen

from fastlock._core.base.buffer cimport (
    digit_count, put, put_argument, put_digits, put_header, put_text,
)
from fastlock._core.engine.types cimport CLIENT_ID_BYTES, SLOT_COUNT, has_given_field

LOCK_CHANNEL = "redisson_lock__channel:"
TWIN_SUFFIX = ":fastlock"

cdef uint16_t crc16_table[256]


cdef void fill_crc16_table() noexcept nogil:
    cdef int byte
    cdef uint16_t crc
    for byte in range(256):
        crc = byte << 8
        for _ in range(8):
            crc = (crc << 1) ^ (0x1021 if crc & 0x8000 else 0)
        crc16_table[byte] = crc


cdef uint16_t slot_of(const char* key, size_t size) noexcept nogil:
    cdef const char* opening = <const char*>memchr(key, c"{", size)
    cdef const char* closing
    cdef uint16_t crc = 0
    cdef size_t index
    if opening != NULL:
        closing = <const char*>memchr(opening, c"}", key + size - opening)
        if closing != NULL and closing > opening + 1:
            key = opening + 1
            size = closing - key
    for index in range(size):
        crc = (crc << 8) ^ crc16_table[(crc >> 8) ^ <uint8_t>key[index]]
    return crc % SLOT_COUNT


cdef void put_tagged(Buffer* buffer, const char* prefix, Name* name, bint unique) noexcept nogil:
    put_text(buffer, prefix)
    if not name.has_brace:
        put_text(buffer, "{")
    put(buffer, name_bytes(name), name.entry.size)
    if not name.has_brace:
        put_text(buffer, "}")
    elif unique:
        put_text(buffer, "+")


cdef void put_tagged_argument(
    Buffer* buffer, const char* prefix, Name* name, bint unique
) noexcept nogil:
    cdef size_t marks = <size_t>unique if name.has_brace else 2
    put_header(buffer, c"$", strlen(prefix) + name.entry.size + marks)
    put_tagged(buffer, prefix, name, unique)
    put_text(buffer, "\r\n")


cdef inline void put_owner(Engine* engine, Buffer* buffer, uint64_t number) noexcept nogil:
    put(buffer, engine.client_id, CLIENT_ID_BYTES)
    put_text(buffer, ":")
    put_digits(buffer, number)


cdef void put_own_field(Engine* engine, Buffer* buffer, Grant* grant) noexcept nogil:
    put_owner(engine, buffer, grant.number)
    put_text(buffer, grant.kind.field_suffix)


cdef void put_helper_key(
    Engine* engine, Buffer* buffer, HelperKey* key, Grant* grant
) noexcept nogil:
    if key.suffix[0] == 0:
        put_tagged_argument(buffer, key.prefix, grant.name, key.is_unique)
        return
    engine.scratch.size = 0
    put_tagged(&engine.scratch, key.prefix, grant.name, key.is_unique)
    put_text(&engine.scratch, key.suffix)
    if key.has_field and has_given_field(grant):
        put(&engine.scratch, grant.details.field.data, grant.details.field.size)
    elif key.has_field:
        put_own_field(engine, &engine.scratch, grant)
    put_argument(buffer, engine.scratch.data, engine.scratch.size)


cdef void put_field(
    Engine* engine, Buffer* buffer, uint64_t number, const char* suffix
) noexcept nogil:
    put_header(buffer, c"$", CLIENT_ID_BYTES + 1 + digit_count(number) + strlen(suffix))
    put_owner(engine, buffer, number)
    put_text(buffer, suffix)
    put_text(buffer, "\r\n")


cdef void put_waiting_channel(Engine* engine, Buffer* buffer, Grant* grant) noexcept nogil:
    put_tagged(buffer, grant.kind.channel_prefix, grant.name, False)
    if grant.kind.has_channel_per_waiter:
        put_text(buffer, ":")
        put_owner(engine, buffer, grant.number)


cdef void put_offer_channel(Engine* engine, Buffer* buffer, Name* name) noexcept nogil:
    put_tagged(buffer, LOCK_CHANNEL, name, True)
    put_text(buffer, ":")
    put(buffer, engine.client_id, CLIENT_ID_BYTES)


fill_crc16_table()
