from libc.string cimport memchr, memcpy

from fastlock._core.base.platform cimport allocate, deallocate
from fastlock._core.base.list cimport ListNode, list_init
from fastlock._core.base.table cimport hash_bytes, table_add, table_find, table_remove
from fastlock._core.engine.types cimport GRANT_TIMER
from fastlock._core.engine.keys cimport name_bytes, slot_of


cdef Name* name_new(
    const char* prefix, size_t prefix_size, const char* text, size_t text_size
) noexcept nogil:
    cdef size_t size = prefix_size + text_size
    cdef Name* name = <Name*>allocate(sizeof(Name) + size)
    cdef char* key = name_bytes(name)
    memcpy(key, prefix, prefix_size)
    memcpy(key + prefix_size, text, text_size)
    name.entry.size = size
    name.entry.hash = hash_bytes(key, size)
    name.slot = slot_of(key, size)
    name.has_brace = memchr(key, c"{", size) != NULL
    return name


cdef Name* name_copy(Name* original) noexcept nogil:
    cdef size_t size = sizeof(Name) + original.entry.size
    return <Name*>memcpy(allocate(size), original, size)


cdef Name* name_find(Engine* engine, Name* like) noexcept nogil:
    return <Name*>table_find(&engine.names, name_bytes(like), like.entry.size, like.entry.hash)


cdef Name* name_intern(Engine* engine, Name* fresh) noexcept nogil:
    cdef Name* name = name_find(engine, fresh)
    if name == NULL:
        name = fresh
        table_add(&engine.names, &name.entry)
    else:
        deallocate(fresh)
    name.references += 1
    return name


cdef void name_unref(Engine* engine, Name* name) noexcept nogil:
    name.references -= 1
    if name.references == 0:
        table_remove(&engine.names, &name.entry)
        deallocate(name.contention)
        deallocate(name)


cdef Contention* contention_of(Name* name) noexcept nogil:
    if name.contention == NULL:
        name.contention = <Contention*>allocate(sizeof(Contention))
        list_init(&name.contention.other_holders)
        list_init(&name.contention.leftovers)
    return name.contention


cdef Grant* grant_new(Name* name, KindRecord* kind, bint fenced, int group) noexcept nogil:
    cdef size_t size = sizeof(Grant) + (0 if kind.queues_locally else sizeof(ListNode))
    cdef Grant* grant = <Grant*>allocate(size)
    grant.timer.kind = GRANT_TIMER
    grant.name = name
    grant.kind = kind
    grant.is_fenced = fenced
    grant.group = group
    return grant


cdef void grant_unref(Engine* engine, Grant* grant) noexcept nogil:
    grant.references -= 1
    if grant.references == 0:
        name_unref(engine, grant.name)
        deallocate(grant)
