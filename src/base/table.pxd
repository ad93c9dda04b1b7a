# An intrusive hash table keyed by bytes. Each key lies `key_offset` bytes after its Entry.

from libc.stdint cimport uint32_t

cdef struct Entry:
    Entry* next
    uint32_t hash
    uint32_t size

cdef struct Table:
    Entry** buckets
    size_t bucket_count  # A power of two.
    size_t count
    size_t key_offset

cdef uint32_t hash_bytes(const char* key, size_t size) noexcept nogil
cdef void table_init(Table* table, size_t key_offset) noexcept nogil

# NULL if there is none.
cdef Entry* table_find(Table* table, const char* key, size_t size, uint32_t hash) noexcept nogil

cdef void table_add(Table* table, Entry* entry) noexcept nogil
cdef void table_remove(Table* table, Entry* entry) noexcept nogil
