# What a forked child must forget. It closes the listed descriptors and counts a new generation.
# Whatever belongs to an older generation is never touched again: its mutex may be held for ever.

cdef unsigned int fork_generation  # Written only in a child, while it has one thread.

# A forked child will close this descriptor.
cdef void keep_from_children(int fd) noexcept nogil

# Undo keep_from_children.
cdef void forget_private_fd(int fd, bint and_close) noexcept nogil
