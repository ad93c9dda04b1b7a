# Makes the records of the kinds of lock. They are built once, on import, and are constant and never
# freed from then on, so every engine reads them without a mutex.

from fastlock._core.engine.types cimport KindRecord, Operand, Script, Verb

# The caller sets its flags.
cdef KindRecord* kind_new(const char* channel_prefix, const char* field_suffix) noexcept nogil

# Its helper keys and operands are then added in order.
cdef Script* kind_add_script(
    KindRecord* kind, Verb verb, bint fenced, const char* source, const char* sha,
    const char* action,
) noexcept nogil

cdef void script_add_key(
    Script* script, const char* prefix, const char* suffix, bint is_unique, bint has_field
) noexcept nogil

cdef void script_add_operand(Script* script, Operand operand) noexcept nogil
