from libc.stdint cimport INT64_MAX, uint64_t
from libc.string cimport memchr, memcmp, strlen

cdef enum:
    MAX_REPLY_BYTES = 5 << 20  # Above what a script lets the replies to a hold's commands have.
    MAX_REPLY_VALUES = 1024


cdef bint parse_integer(const char* text, size_t size, int64_t* number) noexcept nogil:
    cdef bint negative = size > 0 and text[0] == c"-"
    cdef uint64_t magnitude = 0
    cdef size_t index
    if size == <size_t>negative or size - negative > 19:
        return False
    if text[negative] == c"0" and size > 1:
        return False
    for index in range(negative, size):
        if not c"0" <= text[index] <= c"9":
            return False
        magnitude = magnitude * 10 + (text[index] - c"0")
    if magnitude > <uint64_t>INT64_MAX + negative:
        return False
    number[0] = <int64_t>(0 - magnitude if negative else magnitude)
    return True


cdef ssize_t read_value(const char* data, size_t size, Value* value) noexcept nogil:
    """The bytes used by one value, or by an array's header; else INCOMPLETE or MALFORMED."""
    if size == 0:
        return INCOMPLETE
    cdef char marker = data[0]
    if marker not in b"+-:$*":
        return MALFORMED
    cdef const char* line_end = <const char*>memchr(data, c"\r", size - 1)
    if line_end == NULL:
        return INCOMPLETE
    if line_end[1] != c"\n":
        return MALFORMED
    cdef size_t used = line_end + 2 - data
    value.data = data + 1
    value.size = used - 3
    if marker in b"+-":
        value.type = TEXT if marker == c"+" else ERROR
        return used
    if not parse_integer(value.data, value.size, &value.number):
        return MALFORMED
    if marker == c":":
        value.type = INTEGER
    elif value.number == -1:
        value.type = NIL
    elif not 0 <= value.number <= (MAX_REPLY_VALUES if marker == c"*" else MAX_REPLY_BYTES):
        return MALFORMED
    elif marker == c"*":
        value.type = ARRAY
    else:
        value.type = TEXT
        value.data = data + used
        value.size = value.number
        used += value.size + 2
        if size < used:
            return INCOMPLETE
        if memcmp(data + used - 2, b"\r\n", 2) != 0:
            return MALFORMED
    return used


cdef ssize_t read_reply(const char* data, size_t size, Value* reply) noexcept nogil:
    cdef Value member
    cdef ssize_t step = read_value(data, size, reply)
    cdef size_t used = step
    if step > 0 and reply.type == ARRAY:
        reply.data = data + used
        for _ in range(reply.number):
            step = read_value(data + used, size - used, &member)
            if step <= 0:
                break
            if member.type == ARRAY:
                return MALFORMED
            used += step
        reply.size = data + used - reply.data
    if step == INCOMPLETE and size > MAX_REPLY_BYTES:
        return MALFORMED
    return used if step > 0 else step


cdef Value take_value(Value* array) noexcept nogil:
    cdef Value value = Value(NIL, 0, NULL, 0)
    cdef ssize_t used = read_value(array.data, array.size, &value)
    array.data += used
    array.size -= used
    array.number -= 1
    return value


cdef bint starts_with(Value* value, const char* prefix) noexcept nogil:
    return value.size >= strlen(prefix) and memcmp(value.data, prefix, strlen(prefix)) == 0


cdef int count_of(Value* value, const char* phrase) noexcept nogil:
    cdef size_t size = strlen(phrase), start = 0
    cdef int count = 0
    while start + size <= value.size:
        count += memcmp(value.data + start, phrase, size) == 0
        start += 1
    return count
