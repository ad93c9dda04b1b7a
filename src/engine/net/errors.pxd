# What an error reply means. Before Redis 7, an error from inside a script has other text in front,
# so the errors that a script can meet are looked for anywhere in the reply.

from fastlock._core.base.resp cimport Value

# The server is not serving for now, and did not run the command.
cdef bint is_transient(Value* error) noexcept nogil

# NOREPLICAS or MISCONF, which pass. A script meets this at its first write, so nothing changed.
cdef bint refuses_writes(Value* error) noexcept nogil

# NOAUTH, or READONLY from a master that has been demoted.
cdef bint needs_new_connection(Value* error) noexcept nogil

cdef bint crosses_slots(Value* error) noexcept nogil

# The server lacks the command, or forbids it. A proxy's passing trouble also begins with ERR, and
# must not be taken for that.
cdef bint refuses_command(Value* reply) noexcept nogil

# Redis itself refused the call or failed in it. Other errors come from a proxy, and pass.
cdef bint is_permanent(Value* error) noexcept nogil
