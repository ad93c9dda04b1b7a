from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.string cimport memchr, memcpy, strlen

from fastlock._core.base.platform cimport MS, SECOND, allocate, deallocate
from fastlock._core.base.list cimport ListNode, list_append, list_first, list_init, list_remove
from fastlock._core.base.table cimport Entry, hash_bytes, table_add, table_find, table_remove
from fastlock._core.base.buffer cimport Buffer, put, put_header, put_text, put_word
from fastlock._core.base.resp cimport (
    ARRAY, ERROR, TEXT, count_of, parse_integer, starts_with, take_value,
)
from fastlock._core.base.wheel cimport timer_cancel
from fastlock._core.engine.types cimport (
    ASLEEP, COMMANDING, LISTENING, SUBSCRIPTION_TIMER, Node, Offer, handlers_of, set_timer,
)
from fastlock._core.engine.keys cimport TWIN_SUFFIX, put_offer_channel, put_waiting_channel, slot_of
from fastlock._core.engine.names cimport contention_of, name_unref
from fastlock._core.engine.events cimport CHANNELS_REFUSED, ask_for_routes, emit
from fastlock._core.engine.net.errors cimport refuses_writes
from fastlock._core.engine.net.routing cimport node_for

cdef int64_t RELEASES_LINGER_NS = 100 * MS  # Saves a busy name from subscribing every time.
cdef int64_t OFFERS_LINGER_NS = SECOND  # From the last refusal. Until then, calls use the queue.
cdef int64_t PING_AFTER_NS = SECOND
cdef int64_t LARGEST_NUMBER = <int64_t>1 << 53  # Of those that Lua has computed.

cdef enum:
    NEXT_IN_LINE_NUMBERS = 1
    PROMPT_NUMBERS = 2
    OFFER_NUMBERS = 5


cdef inline char* channel_bytes(Subscription* subscription) noexcept nogil:
    return <char*>subscription + sizeof(Subscription)


cdef Subscription* subscription_for(Engine* engine, Buffer* channel) noexcept nogil:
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


cdef void start_listening(
    Engine* engine, Request* request, Listening* listening, Subscription* subscription
) noexcept nogil:
    listening.subscription = subscription
    timer_cancel(&subscription.timer)
    list_append(&subscription.waiters, &listening.link, request)
    engine.listeners += 1


cdef inline bint is_in_slot_of(Engine* engine, Name* name, Buffer* channel) noexcept nogil:
    return not engine.calls_by_slot or slot_of(channel.data, channel.size) == name.slot


cdef bint listen_for_releases(Engine* engine, Request* request) noexcept nogil:
    cdef Subscription* subscription = request.releases.subscription
    if subscription == NULL:
        engine.scratch.size = 0
        put_waiting_channel(engine, &engine.scratch, request.grant)
        subscription = subscription_for(engine, &engine.scratch)
        subscription.has_twin |= not request.grant.kind.has_channel_per_waiter and is_in_slot_of(
            engine, request.grant.name, &engine.scratch
        )
        start_listening(engine, request, &request.releases, subscription)
    subscribe(engine, subscription)
    return subscription.notified_at > request.notifications_at_send


cdef Subscription* offers_of(Engine* engine, Name* name) noexcept nogil:
    """Found or made; or NULL."""
    cdef Subscription* subscription = contention_of(name).offers
    cdef Connection* commands = &node_for(engine, name.slot).conns[<int>COMMANDING]
    if subscription != NULL or not commands.has_one_server:
        return subscription
    engine.scratch.size = 0
    put_offer_channel(engine, &engine.scratch, name)
    if not is_in_slot_of(engine, name, &engine.scratch):
        return NULL
    subscription = subscription_for(engine, &engine.scratch)
    subscription.name = name
    name.references += 1
    name.contention.offers = subscription
    return subscription


cdef bint listen_for_offers(Engine* engine, Request* request) noexcept nogil:
    cdef Subscription* subscription = offers_of(engine, request.grant.name)
    if subscription == NULL:
        return False
    if request.offers.subscription == NULL:
        start_listening(engine, request, &request.offers, subscription)
    subscription.keep_until_ns = engine.now_ns + OFFERS_LINGER_NS
    subscribe(engine, subscription)
    return subscription.notified_at > request.notifications_at_send


cdef bint hears_offers(Name* name) noexcept nogil:
    cdef Subscription* subscription = NULL if name.contention == NULL else name.contention.offers
    return subscription != NULL and subscription.conn != NULL and subscription.confirmed


cdef bint expect_offer(Engine* engine, Request* request) noexcept nogil:
    cdef Name* name = request.grant.name
    if not hears_offers(name):
        return False
    if request.offers.subscription == NULL:
        start_listening(engine, request, &request.offers, name.contention.offers)
    return True


cdef void stop_listening(Engine* engine, Listening* listening) noexcept nogil:
    cdef Subscription* subscription = listening.subscription
    if subscription == NULL:
        return
    list_remove(&listening.link)
    listening.subscription = NULL
    engine.listeners -= 1
    if subscription.name == NULL:
        subscription.keep_until_ns = engine.now_ns + RELEASES_LINGER_NS
    if list_first(&subscription.waiters) == NULL:
        set_timer(engine, &subscription.timer, subscription.keep_until_ns)


cdef void tell_listener(
    Engine* engine, Connection* conn, const char* command, const char* text, size_t size,
    const char* suffix,
) noexcept nogil:
    # Not straight into `output`, which the engine's thread may be sending without the mutex.
    put_header(&conn.outbox, c"*", 2)
    put_word(&conn.outbox, command)
    put_header(&conn.outbox, c"$", size + strlen(suffix))
    put(&conn.outbox, text, size)
    put_text(&conn.outbox, suffix)
    put_text(&conn.outbox, "\r\n")
    engine.wakeup_needed = True


cdef void tell_both_ways(
    Engine* engine, Subscription* subscription, const char* sharded_command, const char* suffix
) noexcept nogil:
    """The classic command is the sharded one without its first letter."""
    cdef char* channel = channel_bytes(subscription)
    cdef size_t size = subscription.entry.size
    tell_listener(engine, subscription.conn, sharded_command + 1, channel, size, suffix)
    if engine.clustered:
        tell_listener(engine, subscription.conn, sharded_command, channel, size, suffix)


cdef void unsubscribe(Engine* engine, Subscription* subscription) noexcept nogil:
    if subscription.conn != NULL:
        tell_both_ways(engine, subscription, "SUNSUBSCRIBE", "")
        if subscription.has_twin:
            tell_both_ways(engine, subscription, "SUNSUBSCRIBE", TWIN_SUFFIX)
        subscription.conn = NULL


cdef void subscribe(Engine* engine, Subscription* subscription) noexcept nogil:
    """See that it is subscribed, on a live connection to the node that has its slot."""
    cdef Connection* conn = &node_for(engine, subscription.slot).conns[<int>LISTENING]
    if subscription.conn == conn:
        if engine.now_ns - conn.heard_ns > PING_AFTER_NS:
            conn.heard_ns = engine.now_ns
            tell_listener(engine, conn, "PING", "", 0, "")
        return
    unsubscribe(engine, subscription)
    if conn.node.lacks_channels:
        record_channels_refused(engine, conn.node)
        return
    if conn.fd < 0:
        conn.wanted = engine.wakeup_needed = True
        return
    subscription.conn = conn
    subscription.confirmed = False
    if subscription.has_twin:
        tell_both_ways(engine, subscription, "SSUBSCRIBE", TWIN_SUFFIX)
    tell_both_ways(engine, subscription, "SSUBSCRIBE", "")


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
    if subscription.name != NULL:
        subscription.name.contention.offers = NULL
        name_unref(engine, subscription.name)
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


cdef void record_channels_refused(Engine* engine, Node* node) noexcept nogil:
    """Those that are asleep until a message start to poll."""
    cdef ListNode* link = engine.subscriptions.next
    if engine.channels_refused:
        return
    engine.channels_refused = True
    emit(engine, CHANNELS_REFUSED, node)
    while link.item != NULL:
        notify_waiters(engine, <Subscription*>link.item)
        link = link.next


cdef int read_numbers(Value* message, int64_t* numbers) noexcept nogil:
    """How many it has, up to OFFER_NUMBERS; 0 for any other text."""
    cdef const char* start = message.data
    cdef const char* end = start + message.size
    cdef const char* gap
    cdef int index
    for index in range(OFFER_NUMBERS):
        gap = <const char*>memchr(start, c" ", end - start)
        if (not parse_integer(start, (end if gap == NULL else gap) - start, &numbers[index])
                or numbers[index] < 0 or (index and numbers[index] > LARGEST_NUMBER)):
            break
        if gap == NULL:
            return index + 1
        start = gap + 1
    return 0


cdef bint deliver(Engine* engine, Subscription* subscription, Value* message) noexcept nogil:
    """Give an offer or a prompt to the waiter that it names. False if it is meant for all."""
    cdef int64_t numbers[OFFER_NUMBERS]
    if message.size == 0:  # It only counts the listeners.
        return True
    cdef int count = read_numbers(message, numbers)
    if count not in (NEXT_IN_LINE_NUMBERS, PROMPT_NUMBERS, OFFER_NUMBERS) or numbers[0] == 0:
        return False
    cdef ListNode* link = subscription.waiters.next  # The oldest is the likeliest.
    while link.item != NULL and (<Request*>link.item).grant.number != <uint64_t>numbers[0]:
        link = link.next
    cdef Request* waiter = <Request*>link.item
    cdef Offer offer
    if waiter == NULL:  # It has given up, and its release passes the lock on.
        return True
    if count == PROMPT_NUMBERS:
        handlers_of(waiter).on_prompt(engine, waiter, numbers[1])
    elif count == OFFER_NUMBERS:
        offer = Offer(numbers[1], numbers[2], numbers[3], numbers[4])
        handlers_of(waiter).on_offer(engine, waiter, &offer)
    elif waiter.takes_whole_offer:  # Any other would gain nothing by asking.
        handlers_of(waiter).on_prompt(engine, waiter, 0)
    return True


cdef void handle_push(Engine* engine, Connection* conn, Value* push) noexcept nogil:
    if push.type == ERROR:
        if starts_with(push, "MOVED "):
            ask_for_routes(engine)
        elif not (
            count_of(push, "SSUBSCRIBE") or count_of(push, "SUNSUBSCRIBE")  # Before Redis 7.
            or refuses_writes(push)  # Which is also the answer to PING.
        ):
            record_channels_refused(engine, conn.node)
    if push.type != ARRAY or push.number != 3:
        return
    cdef Value kind = take_value(push)
    cdef Value channel = take_value(push)
    cdef Value message = take_value(push)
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
    if not (subscription.name != NULL and message.type == TEXT
            and deliver(engine, subscription, &message)):
        notify_waiters(engine, subscription)
