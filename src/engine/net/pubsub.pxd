# Release messages, on one listening connection per server.
#
# No release is missed between a refusal and the subscription: a confirmation wakes the channel's
# waiters just as a message does, and a waiter sleeps only if neither came since its attempt.

from fastlock._core.base.resp cimport Value
from fastlock._core.base.wheel cimport Timer
from fastlock._core.engine.types cimport Connection, Engine, Request, Subscription

# Join the lock's channel after a refusal. True if notified since the attempt was sent.
cdef bint listen(Engine* engine, Request* request) noexcept nogil

# Leave its channel, which is unsubscribed a little after its last waiter has.
cdef void stop_listening(Engine* engine, Request* request) noexcept nogil

# After a change of connections or routes. `dropped` may be NULL.
cdef void restore_subscriptions(Engine* engine, Connection* dropped) noexcept nogil

# Unsubscribe and free it.
cdef void end_subscription(Engine* engine, Subscription* subscription) noexcept nogil

cdef void subscription_timer_fired(Engine* engine, Timer* timer) noexcept nogil

# Whatever arrives on a listening connection. Only what names one of our channels matters.
cdef void handle_push(Engine* engine, Connection* conn, Value* push) noexcept nogil
