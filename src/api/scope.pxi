# An owner that lasts for one block.

cimport cython


@cython.final
cdef class scope:
    """`with fastlock.scope():` makes the caller a new owner until the block ends."""
    cdef Owner owner

    def __init__(self):
        """Takes no arguments, so that using it as a decorator fails."""

    def __enter__(self):
        cdef Owner caller = unscoped_owner()
        cdef Owner owner = Owner.__new__(Owner)
        if self.owner is not None:
            raise RuntimeError("this scope is already open: call fastlock.scope() for each block")
        self.owner = owner
        owner.scope_of = caller
        owner.next_scope = caller.next_scope
        caller.next_scope = owner

    def __exit__(self, kind, error, traceback):
        """On any thread, and in any order."""
        cdef Owner owner = self.owner
        if owner is None:
            raise RuntimeError("this scope is not open")
        cdef Owner inner = owner.scope_of
        while inner.next_scope is not owner:
            inner = inner.next_scope
        inner.next_scope = owner.next_scope
        self.owner = owner.next_scope = None
        owner.scope_of = None
