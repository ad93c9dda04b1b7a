# What an error reply means. Before Redis 7, an error from inside a script has other text in front,
# so the errors that a script can meet are looked for anywhere in the reply.


cdef bint is_transient(Value* error) noexcept nogil:
    """The server is not serving for now, and did not run the command."""
    return (
        starts_with(error, "LOADING") or starts_with(error, "BUSY ")
        or starts_with(error, "TRYAGAIN") or starts_with(error, "CLUSTERDOWN")
        or starts_with(error, "MASTERDOWN")
    )


cdef bint refuses_writes(Value* error) noexcept nogil:
    """For now. A script meets this at its first write, so it has changed nothing."""
    return count_of(error, "NOREPLICAS ") or count_of(error, "MISCONF ")


cdef bint needs_new_connection(Value* error) noexcept nogil:
    return starts_with(error, "NOAUTH") or count_of(error, "READONLY ")


cdef bint is_cluster_changing(Value* error) noexcept nogil:
    """Found in the middle of a script, which may have done part of its work."""
    return (
        count_of(error, "non local key") or count_of(error, "rehashing of")
        or count_of(error, "cluster is down") or count_of(error, "attempted to access a slot")
    )


cdef bint crosses_slots(Value* error) noexcept nogil:
    return starts_with(error, "CROSSSLOT") or starts_with(error, "ERR CROSSSLOT")


cdef bint refuses_command(Value* reply) noexcept nogil:
    """For good. A proxy's passing trouble also begins with ERR, and must not turn a check off."""
    return reply.type == ERROR and (starts_with(reply, "NOPERM") or (
        starts_with(reply, "ERR")
        and (count_of(reply, "command") or count_of(reply, "Command") or count_of(reply, "support"))
    ))


cdef bint is_permanent(Value* error) noexcept nogil:
    """Redis itself refused the call or failed in it. Other errors come from a proxy, and pass."""
    return not is_cluster_changing(error) and (
        refuses_command(error) or starts_with(error, "OOM") or starts_with(error, "WRONGTYPE")
        or count_of(error, "script")
    )
