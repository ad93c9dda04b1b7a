from libc.string cimport memcmp

from fastlock._core.base.platform cimport allocate, deallocate

cdef extern from "Python.h" nogil:
    ctypedef struct PyHash_FuncDef:
        Py_ssize_t (*hash)(const void* data, Py_ssize_t size) noexcept nogil
    PyHash_FuncDef* PyHash_GetFuncDef()

cdef enum:
    TABLE_MIN_BUCKETS = 256


cdef uint32_t hash_bytes(const char* key, size_t size) noexcept nogil:
    # CPython's keyed hash, since lock names often come from a service's own users.
    return <uint32_t>PyHash_GetFuncDef().hash(key, size)


cdef void table_init(Table* table, size_t key_offset) noexcept nogil:
    table.key_offset = key_offset
    table_resize(table, TABLE_MIN_BUCKETS)


cdef void table_resize(Table* table, size_t bucket_count) noexcept nogil:
    cdef Entry** buckets = <Entry**>allocate(bucket_count * sizeof(Entry*))
    cdef Entry* entry
    cdef size_t index
    for index in range(table.bucket_count):
        while table.buckets[index] != NULL:
            entry = table.buckets[index]
            table.buckets[index] = entry.next
            entry.next = buckets[entry.hash & (bucket_count - 1)]
            buckets[entry.hash & (bucket_count - 1)] = entry
    deallocate(table.buckets)
    table.buckets = buckets
    table.bucket_count = bucket_count


cdef Entry* table_find(Table* table, const char* key, size_t size, uint32_t hash) noexcept nogil:
    cdef Entry* entry = table.buckets[hash & (table.bucket_count - 1)]
    while entry != NULL:
        if (entry.hash == hash and entry.size == size
                and memcmp(<char*>entry + table.key_offset, key, size) == 0):
            break
        entry = entry.next
    return entry


cdef void table_add(Table* table, Entry* entry) noexcept nogil:
    if table.count == table.bucket_count:
        table_resize(table, table.bucket_count * 2)
    cdef Entry** bucket = &table.buckets[entry.hash & (table.bucket_count - 1)]
    entry.next = bucket[0]
    bucket[0] = entry
    table.count += 1


cdef void table_remove(Table* table, Entry* entry) noexcept nogil:
    cdef Entry** place = &table.buckets[entry.hash & (table.bucket_count - 1)]
    while place[0] != entry:
        place = &place[0].next
    place[0] = entry.next
    table.count -= 1
    if table.bucket_count > TABLE_MIN_BUCKETS and table.count < table.bucket_count // 16:
        table_resize(table, table.bucket_count // 2)
