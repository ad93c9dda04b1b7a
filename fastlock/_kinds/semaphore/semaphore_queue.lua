-- The semaphore's wait queue. Follows semaphore.lua and wait_queue.lua.
--
-- Every release, and every attempt in the queue, offers all free permits to the first waiters.
-- Any holder may be one that does not know of the queue, so the first waiter always listens on the
-- channel, and whoever becomes first is prompted. The others do not listen. Now and then one permit
-- is left free for a moment, for those that are not in the queue.
--
-- The order outlasts a stall of the server, or of all the waiters, of some seconds.
local PERMIT_OPEN_MS = 2
local PERMIT_KEEP_MS = '8000'
local CATCH_UP_MS = 500

-- LPOS may be forbidden.
local function is_listed(op)
  return type(redis.pcall('lpos', op.queue, op.field)) == 'number'
end

-- A stale entry is a frozen waiter's, unless everything has stalled. So from the first that is met,
-- all have a moment to ask again. That is shorter than a reservation, so frozen ones cost only one.
local function allow_for_stall(op)
  local since_ms = math.abs(now_ms - (call('hget', op.entries, 'stale_since') or 0))
  if since_ms <= STALE_MS then return since_ms < CATCH_UP_MS end
  if call('exists', op.entries) == 1 then call('hset', op.entries, 'stale_since', now_ms .. '') end
  return true
end

-- A waiter that won outside the queue has left its entry there, and must not get a second permit.
local function enter_waiter(op, field, lease_ms)
  if call('zscore', op.holders, field) then return prolong(op, field, tonumber(lease_ms)) end
  enter_holder(op, field, lease_ms)
end

-- Returns for how long a permit is still left to others, and how many that makes.
local function serve_queue(op)
  local open_ms = (call('hget', op.entries, 'open_until') or 0) - now_ms
  local reserved = open_ms > 0 and open_ms <= OPEN_FOR_LISTENER_MS and 1 or 0
  while op.free > reserved and offer_to_first(op, enter_waiter, allow_for_stall) do end
  return open_ms, reserved
end

local function permit_in_queue(op)
  if not load(op) then return NOT_A_LOCK end
  reclaim(op)
  local first = call('lindex', op.queue, '0')
  local open_ms, reserved = serve_queue(op)
  local answer = take_permit(op, op.will_wait and reserved or 0)
  if answer < 0 and op.will_wait then
    if op.free > 0 then answer = busy(open_ms) end
    if not enqueue(op, PERMIT_KEEP_MS, is_listed) then answer = without_watching(answer, false) end
  else
    leave_queue(op)
  end
  local new_first = call('lindex', op.queue, '0')
  if new_first ~= op.field and (new_first ~= first or op.free > 0) then prompt_first(op, 0) end
  return with_stored_permits(op, answer)
end

local function pass_permits_on(op, released)
  local first = call('lindex', op.queue, '0')
  leave_queue(op)
  local is_due = released and op.free > 0 and schedule_opening(op)
  if is_due then
    local span_ms = has_outsiders(op, announce_free(op)) and OPEN_FOR_LISTENER_MS or PERMIT_OPEN_MS
    call('hset', op.entries, 'open_until', (now_ms + span_ms) .. '')
  end
  serve_queue(op)
  if op.free <= 0 and call('lindex', op.queue, '0') == first then return end
  if not prompt_first(op, 0) and released and not is_due then announce_free(op) end
end

-- Also how a waiter gives up.
local function permit_to_queue(op)
  return release(op, call('exists', op.queue) == 1 and pass_permits_on)
end

local SELDOM = {pass_permits_on}
