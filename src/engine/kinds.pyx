from libc.string cimport memcpy, strlen

from fastlock._core.base.platform cimport allocate, reallocate
from fastlock._core.engine.types cimport CHANNEL, HelperKey


cdef char* copy_text(const char* text) noexcept nogil:
    return <char*>memcpy(allocate(strlen(text) + 1), text, strlen(text))


cdef KindRecord* kind_new(const char* channel_prefix, const char* field_suffix) noexcept nogil:
    cdef KindRecord* kind = <KindRecord*>allocate(sizeof(KindRecord))
    kind.channel_prefix = copy_text(channel_prefix)
    kind.field_suffix = copy_text(field_suffix)
    return kind


cdef Script* kind_add_script(
    KindRecord* kind, Verb verb, bint fenced, const char* source, const char* sha,
    const char* action,
) noexcept nogil:
    cdef Script* script = <Script*>allocate(sizeof(Script))
    script.verb = verb
    script.source = copy_text(source)
    script.sha = copy_text(sha)
    script.action = copy_text(action)
    kind.scripts[fenced][<int>verb] = script
    return script


cdef void script_add_key(
    Script* script, const char* prefix, const char* suffix, bint is_unique, bint has_field
) noexcept nogil:
    cdef size_t size = (script.key_count + 1) * sizeof(HelperKey)
    script.keys = <HelperKey*>reallocate(script.keys, size)
    cdef HelperKey key = HelperKey(copy_text(prefix), copy_text(suffix), is_unique, has_field)
    script.keys[script.key_count] = key
    script.key_count += 1


cdef void script_add_operand(Script* script, Operand operand) noexcept nogil:
    cdef size_t size = (script.operand_count + 1) * sizeof(Operand)
    script.operands = <Operand*>reallocate(script.operands, size)
    script.operands[script.operand_count] = operand
    script.operand_count += 1
    script.publishes |= operand == CHANNEL
