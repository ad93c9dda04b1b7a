# Intrusive circular lists. A list is a ListNode with no item; a zeroed ListNode is in no list.

cdef struct ListNode:
    ListNode* next
    ListNode* previous
    void* item


cdef inline void list_init(ListNode* head) noexcept nogil:
    head.next = head.previous = head
    head.item = NULL


cdef inline void* list_first(ListNode* head) noexcept nogil:
    """The oldest item, or NULL."""
    return head.next.item


cdef inline void list_append(ListNode* head, ListNode* link, void* item) noexcept nogil:
    link.item = item
    link.next = head
    link.previous = head.previous
    head.previous.next = link
    head.previous = link


cdef inline void list_extend(ListNode* head, ListNode* source) noexcept nogil:
    """Append all of `source`, which is left empty."""
    if list_first(source) != NULL:
        source.next.previous = head.previous
        head.previous.next = source.next
        source.previous.next = head
        head.previous = source.previous
        list_init(source)


cdef inline void list_move(ListNode* source, ListNode* destination) noexcept nogil:
    """Start `destination` with all of `source`."""
    list_init(destination)
    list_extend(destination, source)


cdef inline bint is_listed(ListNode* link) noexcept nogil:
    return link.next != NULL


cdef inline void list_remove(ListNode* link) noexcept nogil:
    if is_listed(link):
        link.previous.next = link.next
        link.next.previous = link.previous
        link.next = link.previous = NULL
