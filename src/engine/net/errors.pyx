from fastlock._core.base.resp cimport ERROR, count_of, starts_with


cdef bint is_transient(Value* error) noexcept nogil:
    return (
        starts_with(error, "LOADING") or starts_with(error, "BUSY ")
        or starts_with(error, "TRYAGAIN") or starts_with(error, "CLUSTERDOWN")
        or starts_with(error, "MASTERDOWN")
    )


cdef bint refuses_writes(Value* error) noexcept nogil:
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
    return reply.type == ERROR and (starts_with(reply, "NOPERM") or (
        starts_with(reply, "ERR")
        and (count_of(reply, "command") or count_of(reply, "Command") or count_of(reply, "support"))
    ))


cdef bint is_permanent(Value* error) noexcept nogil:
    return not is_cluster_changing(error) and (
        refuses_command(error) or starts_with(error, "OOM") or starts_with(error, "WRONGTYPE")
        or count_of(error, "script")
    )
