# Reads the RESP2 replies that the engine can meet: one value, or one flat array of values.
# Anything else, and anything larger than a reply of ours can be, is malformed. hiredis's reader
# would need the GIL.

from libc.stdint cimport int64_t

cdef enum ValueType:
    NIL, INTEGER, TEXT, ERROR, ARRAY

cdef enum:
    INCOMPLETE = 0
    MALFORMED = -1

cdef struct Value:
    ValueType type
    int64_t number  # An integer's value, or how many values an array has.
    const char* data  # Points into the input: the text, or an array's encoded values.
    size_t size

cdef bint parse_integer(const char* text, size_t size, int64_t* number) noexcept nogil

# The bytes used by the first whole reply; else INCOMPLETE or MALFORMED.
cdef ssize_t read_reply(const char* data, size_t size, Value* reply) noexcept nogil

# Remove the first value from a whole, non-empty array.
cdef Value take_value(Value* array) noexcept nogil

cdef bint starts_with(Value* value, const char* prefix) noexcept nogil
cdef int count_of(Value* value, const char* phrase) noexcept nogil
