from fastlock._core.base.platform cimport NEVER
from fastlock._core.engine.metrics cimport LOCK_LOSSES_GONE
from fastlock._core.engine.types cimport (
    ACQUIRE, AWAIT_CLOSE, COMMIT, COUNT_FREE, DETACH, DONE, EXECUTE, EXTEND, FORCE, INSPECT, JOINED,
    LEAVE, LINGER, NAME_IN_USE, NOTE, NOT_A_LOCK, PAUSE, READ, REENTER, RELEASE, RENEW, RESIZE,
    RESTORE, SUCCEEDED, VERB_COUNT, Engine, Name, Request,
)
from fastlock._core.engine.net.request cimport conclude, send_soon, sleep_until
from fastlock._core.engine.locks.waiting cimport (
    attempt, begin_waiting, end_waiting, retry_contender,
)
from fastlock._core.engine.locks.notes cimport start_note
from fastlock._core.engine.locks.lease cimport (
    end_renewal, lose, prepare_renewal, settle_renewal, start_on_hold,
)
from fastlock._core.engine.locks.offers cimport handle_prompt, prepare_release, prompt_queue
from fastlock._core.engine.locks.release cimport (
    retire_linger, retry_release, settle_release, start_release,
)
from fastlock._core.engine.locks.acquire cimport (
    end_acquisition, handle_offer, prepare_attempt, retire_acquire, settle_acquire, start_acquire,
    wait_timer_fired,
)
from fastlock._core.engine.locks.guarded cimport (
    answer_commands, prepare_commands, retire_commands, settle_commands, start_commit,
    undo_committing,
)
from fastlock._core.engine.locks.tickets cimport (
    prepare_detach, retire_detach, settle_detach, start_detach,
)

cdef VerbHandlers table[VERB_COUNT]


cdef VerbHandlers* verb_table() noexcept nogil:
    return table


cdef void settle_query(Engine* engine, Request* request) noexcept nogil:
    conclude(engine, request, NAME_IN_USE if request.result.verdict == NOT_A_LOCK else DONE)


cdef void settle_force(Engine* engine, Request* request) noexcept nogil:
    cdef Name* name = request.grant.name
    cdef bint has_broken = request.result.verdict == SUCCEEDED
    if request.fingerprint and request.result.verdict != NOT_A_LOCK:
        if has_broken and name.holder != NULL:
            lose(engine, name.holder, LOCK_LOSSES_GONE)
        retry_contender(engine, name)
        request.result.number = has_broken or request.uncertain  # An earlier send may have done it.
        if request.result.number:
            prompt_queue(engine, request.grant)
    settle_query(engine, request)


cdef void start_pause(Engine* engine, Request* request) noexcept nogil:
    if request.grant != NULL and request.wakeup != NULL:  # See stage_wait.
        request.grant.name.waiters += 1
        begin_waiting(engine, request)
    sleep_until(engine, request, request.deadline_ns)


cdef void end_pause(Engine* engine, Request* request) noexcept nogil:
    conclude(engine, request, DONE)


cdef void leave_pause(Engine* engine, Request* request) noexcept nogil:
    if request.waiting:
        request.grant.name.waiters -= 1
        end_waiting(engine, request)


cdef void await_close(Engine* engine, Request* request) noexcept nogil:
    sleep_until(engine, request, NEVER)
    if engine.phase == JOINED:
        conclude(engine, request, DONE)


cdef void fill_table() noexcept nogil:
    cdef VerbHandlers* verb = &table[<int>ACQUIRE]
    verb.start = start_acquire
    verb.prepare = prepare_attempt
    verb.settle = settle_acquire
    verb.on_answer = end_acquisition
    verb.on_retire = retire_acquire
    verb.on_timer = wait_timer_fired
    verb.on_message = attempt
    verb.on_offer = handle_offer
    verb.on_prompt = handle_prompt
    verb.is_cancellable = verb.needs_replicas = verb.counts_as_grant = True

    verb = &table[<int>LINGER]
    verb.start = start_release
    verb.settle = settle_release
    verb.gives_back = verb.runs_while_closing = True
    table[<int>RELEASE] = table[<int>RESTORE] = verb[0]
    table[<int>LINGER].on_retire = retire_linger
    table[<int>RELEASE].prepare = prepare_release
    table[<int>RELEASE].on_retry = retry_release

    verb = &table[<int>EXECUTE]
    verb.start = start_on_hold
    verb.prepare = prepare_commands
    verb.settle = settle_commands
    verb.on_answer = answer_commands
    verb.on_retire = retire_commands
    verb.is_cancellable = verb.counts_as_grant = verb.runs_once = True
    table[<int>COMMIT] = verb[0]
    table[<int>COMMIT].start = start_commit
    table[<int>COMMIT].on_retry = undo_committing

    verb = &table[<int>DETACH]
    verb.start = start_detach
    verb.prepare = prepare_detach
    verb.settle = settle_detach
    verb.on_retire = retire_detach
    verb.is_cancellable = verb.needs_replicas = verb.counts_as_grant = True

    verb = &table[<int>LEAVE]
    verb.start = start_on_hold
    verb.settle = settle_renewal
    verb.needs_replicas = True
    table[<int>REENTER] = table[<int>EXTEND] = table[<int>RENEW] = verb[0]
    table[<int>REENTER].on_answer = end_acquisition
    table[<int>REENTER].is_cancellable = True
    table[<int>EXTEND].prepare = table[<int>RENEW].prepare = prepare_renewal
    table[<int>RENEW].on_retire = end_renewal
    table[<int>RENEW].is_background = True

    verb = &table[<int>INSPECT]
    verb.start = send_soon
    verb.settle = settle_query
    verb.is_cancellable = True
    table[<int>READ] = table[<int>COUNT_FREE] = table[<int>RESIZE] = verb[0]
    table[<int>NOTE] = table[<int>FORCE] = verb[0]
    table[<int>NOTE].start = start_note
    table[<int>NOTE].runs_while_closing = True
    table[<int>FORCE].settle = settle_force

    table[<int>PAUSE].start = start_pause
    table[<int>PAUSE].on_timer = end_pause
    table[<int>PAUSE].on_answer = leave_pause
    table[<int>PAUSE].is_cancellable = True

    verb = &table[<int>AWAIT_CLOSE]
    verb.start = await_close
    verb.is_cancellable = verb.runs_while_closing = True


fill_table()
