from libc.stdint cimport int64_t, uint32_t
from libc.string cimport memcpy

from fastlock._core.base.platform cimport MS, SECOND, allocate, deallocate
from fastlock._core.base.list cimport ListNode, list_append, list_first, list_init, list_remove
from fastlock._core.base.table cimport Entry, hash_bytes, table_add, table_find, table_remove
from fastlock._core.base.buffer cimport Buffer, put_argument, put_header, put_word
from fastlock._core.base.resp cimport ARRAY, ERROR, TEXT, count_of, starts_with, take_value
from fastlock._core.base.wheel cimport timer_cancel
from fastlock._core.engine.types cimport (
    ASLEEP, LISTENING, SUBSCRIPTION_TIMER, Grant, Node, handlers_of, set_timer,
)
from fastlock._core.engine.keys cimport put_waiting_channel, slot_of
from fastlock._core.engine.events cimport CHANNELS_REFUSED, ask_for_routes, emit
from fastlock._core.engine.net.errors cimport refuses_writes
from fastlock._core.engine.net.routing cimport node_for

cdef int64_t SUBSCRIPTION_LINGER_NS = 100 * MS  # Saves a busy name from subscribing every time.
cdef int64_t PING_AFTER_NS = SECOND


cdef inline char* channel_bytes(Subscription* subscription) noexcept nogil:
    return <char*>subscription + sizeof(Subscription)


cdef Subscription* subscription_for(Engine* engine, Grant* grant) noexcept nogil:
    cdef Buffer* channel = &engine.scratch
    channel.size = 0
    put_waiting_channel(engine, channel, grant)
    cdef uint32_t hash = hash_bytes(channel.data, channel.size)
    cdef Subscription* subscription = <Subscription*>table_find(
        &engine.channels, channel.data, channel.size, hash
    )
    if subscription == NULL:
        subscription = <Subscription*>allocate(sizeof(Subscription) + channel.size)
        memcpy(channel_bytes(subscription), channel.data, channel.size)
        subscription.entry.hash = hash
        subscription.entry.size = channel.size
        subscription.timer.kind = SUBSCRIPTION_TIMER
        subscription.slot = slot_of(channel.data, channel.size)
        list_init(&subscription.waiters)
        list_append(&engine.subscriptions, &subscription.in_engine, subscription)
        table_add(&engine.channels, &subscription.entry)
    return subscription


cdef bint listen(Engine* engine, Request* request) noexcept nogil:
    if request.subscription == NULL:
        request.subscription = subscription_for(engine, request.grant)
        timer_cancel(&request.subscription.timer)
        list_append(&request.subscription.waiters, &request.in_subscription, request)
    subscribe(engine, request.subscription)
    return request.subscription.notified_at > request.notifications_at_send


cdef void stop_listening(Engine* engine, Request* request) noexcept nogil:
    cdef Subscription* subscription = request.subscription
    if subscription != NULL:
        list_remove(&request.in_subscription)
        request.subscription = NULL
        if list_first(&subscription.waiters) == NULL:
            set_timer(engine, &subscription.timer, engine.now_ns + SUBSCRIPTION_LINGER_NS)


cdef void tell_listener(
    Engine* engine, Connection* conn, const char* command, const char* argument, size_t size
) noexcept nogil:
    # Not straight into `output`, which the engine's thread may be sending without the mutex.
    put_header(&conn.outbox, c"*", 2)
    put_word(&conn.outbox, command)
    put_argument(&conn.outbox, argument, size)
    engine.wakeup_needed = True


cdef void unsubscribe(Engine* engine, Subscription* subscription) noexcept nogil:
    cdef char* channel = channel_bytes(subscription)
    cdef size_t size = subscription.entry.size
    if subscription.conn != NULL:
        tell_listener(engine, subscription.conn, "UNSUBSCRIBE", channel, size)
        if engine.clustered:
            tell_listener(engine, subscription.conn, "SUNSUBSCRIBE", channel, size)
        subscription.conn = NULL


cdef void subscribe(Engine* engine, Subscription* subscription) noexcept nogil:
    """See that it is subscribed, on a live connection to the node that has its slot."""
    cdef Connection* conn = &node_for(engine, subscription.slot).conns[<int>LISTENING]
    cdef char* channel = channel_bytes(subscription)
    if subscription.conn == conn:
        if engine.now_ns - conn.heard_ns > PING_AFTER_NS:
            conn.heard_ns = engine.now_ns
            tell_listener(engine, conn, "PING", "", 0)
        return
    unsubscribe(engine, subscription)
    if conn.node.lacks_channels:
        note_channels_refused(engine, conn.node)
        return
    if conn.fd < 0:
        conn.wanted = engine.wakeup_needed = True
        return
    subscription.conn = conn
    tell_listener(engine, conn, "SUBSCRIBE", channel, subscription.entry.size)
    if engine.clustered:
        tell_listener(engine, conn, "SSUBSCRIBE", channel, subscription.entry.size)


cdef void restore_subscriptions(Engine* engine, Connection* dropped) noexcept nogil:
    cdef ListNode* link = engine.subscriptions.next
    cdef Subscription* subscription
    while link.item != NULL:
        subscription = <Subscription*>link.item
        if subscription.conn == dropped:
            subscription.conn = NULL
        if list_first(&subscription.waiters) != NULL:
            subscribe(engine, subscription)
        link = link.next


cdef void end_subscription(Engine* engine, Subscription* subscription) noexcept nogil:
    unsubscribe(engine, subscription)
    timer_cancel(&subscription.timer)
    list_remove(&subscription.in_engine)
    table_remove(&engine.channels, &subscription.entry)
    deallocate(subscription)


cdef void subscription_timer_fired(Engine* engine, Timer* timer) noexcept nogil:
    end_subscription(engine, <Subscription*>(<char*>timer - sizeof(Entry)))


cdef void notify_waiters(Engine* engine, Subscription* subscription) noexcept nogil:
    cdef ListNode* link = subscription.waiters.next
    cdef Request* waiter
    engine.notifications += 1
    subscription.notified_at = engine.notifications
    while link.item != NULL:
        waiter = <Request*>link.item
        if waiter.state == ASLEEP:
            handlers_of(waiter).on_message(engine, waiter)
        link = link.next


cdef void note_channels_refused(Engine* engine, Node* node) noexcept nogil:
    """Those that are asleep until a message start to poll."""
    cdef ListNode* link = engine.subscriptions.next
    if engine.channels_refused:
        return
    engine.channels_refused = True
    emit(engine, CHANNELS_REFUSED, node)
    while link.item != NULL:
        notify_waiters(engine, <Subscription*>link.item)
        link = link.next


cdef void handle_push(Engine* engine, Connection* conn, Value* push) noexcept nogil:
    if push.type == ERROR:
        if starts_with(push, "MOVED "):
            ask_for_routes(engine)
        elif not (
            count_of(push, "SSUBSCRIBE") or count_of(push, "SUNSUBSCRIBE")  # Before Redis 7.
            or refuses_writes(push)  # Which is also the answer to PING.
        ):
            note_channels_refused(engine, conn.node)
    if push.type != ARRAY or push.number != 3:
        return
    cdef Value kind = take_value(push)
    cdef Value channel = take_value(push)
    if kind.type != TEXT or channel.type != TEXT or starts_with(&kind, "unsubscribe"):
        return
    cdef Subscription* subscription = <Subscription*>table_find(
        &engine.channels, channel.data, channel.size, hash_bytes(channel.data, channel.size)
    )
    if subscription == NULL:
        return
    if starts_with(&kind, "sunsubscribe") and subscription.conn == conn:
        ask_for_routes(engine)  # The slot has moved, and the new routes will move the channel.
    subscription.confirmed = True
    notify_waiters(engine, subscription)
