# Intrusive circular lists. A list is a Hook with no item; a zeroed Hook is in no list.

cdef struct Hook:
    Hook* next
    Hook* previous
    void* item


cdef inline void list_init(Hook* head) noexcept nogil:
    head.next = head.previous = head
    head.item = NULL


cdef inline void* list_first(Hook* head) noexcept nogil:
    """The oldest item, or NULL."""
    return head.next.item


cdef inline void list_append(Hook* head, Hook* hook, void* item) noexcept nogil:
    hook.item = item
    hook.next = head
    hook.previous = head.previous
    head.previous.next = hook
    head.previous = hook


cdef inline void list_extend(Hook* head, Hook* source) noexcept nogil:
    """Append all of `source`, which is left empty."""
    if list_first(source) != NULL:
        source.next.previous = head.previous
        head.previous.next = source.next
        source.previous.next = head
        head.previous = source.previous
        list_init(source)


cdef inline void list_move(Hook* source, Hook* destination) noexcept nogil:
    """Start `destination` with all of `source`."""
    list_init(destination)
    list_extend(destination, source)


cdef inline bint is_hooked(Hook* hook) noexcept nogil:
    return hook.next != NULL


cdef inline void unhook(Hook* hook) noexcept nogil:
    if is_hooked(hook):
        hook.previous.next = hook.next
        hook.next.previous = hook.previous
        hook.next = hook.previous = NULL
