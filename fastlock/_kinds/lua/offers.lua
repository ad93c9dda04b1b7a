-- What every wait queue shares: giving the lock to a waiting client, and telling only that client.
-- Follows common.lua. src/engine/net/pubsub.pxd has the messages.
--
-- `op.entries` is a hash. For each waiter it has an entry, which is all that a releaser needs to
-- make a holder of it. Its field `holder` names one that will release through the queue. If the
-- lock is free and that field is still there, the holder's lease ran out: it may be frozen.
--
-- An offer has the lease that is in the entry. That is the waiter's whole lease only if it asked
-- while it was first, since a waiter that freezes then costs the others that lease. Any other gets
-- a reservation, and must ask for the lock before it enters.
-- A caller that entered on a reservation's short lease would lose it to a short pause.
local RESERVATION_MS, RESERVATION_DIGITS = 800, '800'
local WHOLE_FOR_MS = 250 -- For so long after a waiter has asked.
local KEEP_MS = '2500' -- The queue's keys outlast the last waiter's attempt by this much.
local FIRST_SLEEP_MS = 50
local PASSED_ON, NO_WATCH_MS = 2 ^ 30, 2 ^ 30

local function offer_lease(op, is_first)
  local is_whole = is_first and op.takes_whole_offer or op.lease_ms <= RESERVATION_MS
  return is_whole and op.lease_digits or RESERVATION_DIGITS
end

local function entry_of(op, is_first)
  local token_ttl_ms = op.token_key and op.token_ttl_ms or ''
  return digits(now_ms) .. ' ' .. op.attempt .. ' ' .. offer_lease(op, is_first) .. ' '
    .. token_ttl_ms
end

local function age_ms(entry)
  return now_ms - entry:match('^%d+')
end

-- The channel of the waiter's client. The lock's name is taken from `op.entries`, after two colons.
local function channel_of(op, waiter)
  return LOCK_CHANNEL .. op.entries:match('^.-:.-:(.*)') .. ':' .. waiter:sub(1, 36)
end

-- Whether it listens on this node.
local function tell_client(channel, message)
  return announce(channel, message, mode == 'classic' and mode or 'sharded') > 0
end

-- Have it ask again.
local function prompt(op, waiter, yield_ms)
  return tell_client(channel_of(op, waiter), waiter:match(':(%d+)') .. ' ' .. yield_ms)
end

-- The waiter then asks again while the holder works, if that can get it a whole offer.
local function tell_next_in_line(op, waiter)
  tell_client(channel_of(op, waiter), waiter:match(':(%d+)'))
end

local function enter_alone(op, waiter, lease_ms)
  call('hset', op.name, waiter, '1')
  call('pexpire', op.name, lease_ms)
end

-- A spoilt counter is the waiter's error, which it meets when it asks.
local function token_for_offer(op, ttl_ms)
  local counted, token = pcall(next_token, op.token_key, ttl_ms)
  return counted and digits(token) or '0'
end

-- The lease that the waiter now has, or nil if nobody here listens for it.
--
-- An offer is never taken back: a message that this node counts no listener for can still reach one
-- on another node or a replica. So an empty message does the counting. The offer goes last, so that
-- a script which fails midway has told nobody that it holds the lock.
local function offer(op, waiter, entry, enter)
  local channel = channel_of(op, waiter)
  if not tell_client(channel, '') then return nil end
  local asked_ms, attempt, lease_ms, token_ttl_ms = entry:match('^(%d+) (%d+) (%d+) (%d*)$')
  local token = token_ttl_ms == '' and '1' or token_for_offer(op, token_ttl_ms)
  local elapsed_ms = math.max(0, now_ms - asked_ms)
  if elapsed_ms > WHOLE_FOR_MS and lease_ms + 0 > RESERVATION_MS then
    lease_ms = RESERVATION_DIGITS
  end
  enter(op, waiter, lease_ms)
  tell_client(channel, waiter:match(':(%d+)') .. ' ' .. attempt .. ' ' .. elapsed_ms .. ' '
    .. lease_ms .. ' ' .. token)
  return tonumber(lease_ms)
end

local function record_holder(op, holder)
  if call('hset', op.entries, 'holder', holder) == 1 then call('pexpire', op.entries, KEEP_MS) end
end

local function holder_knows_queue(op)
  local holder = call('hget', op.entries, 'holder')
  return holder and has_field(op.name, holder)
end

-- A refusal for a waiter that will be offered the lock or prompted, and so need not hear of
-- releases. If it is first it soon asks again, and then listens: the lock can also be broken by
-- force.
local function without_watching(refusal, is_first)
  local left_ms = -2 - refusal
  return busy(NO_WATCH_MS + math.min(left_ms, is_first and FIRST_SLEEP_MS or left_ms))
end

-- A refusal for a waiter that must listen. It is capped, or a long lease would read as NO_WATCH_MS.
local function watching(refusal)
  return math.max(refusal, busy(NO_WATCH_MS - 1))
end

-- The first waiter listens if it has to ask twice behind one holder. An attempt that only changes
-- the lease in its `earlier` entry is its first, since it has just been told that it is next.
local function refusal_for_first(op, refusal, earlier)
  local is_repeat = earlier and earlier:match('^%d+ %d+ (%d+)') == offer_lease(op, true)
  if is_repeat or not holder_knows_queue(op) then return watching(refusal) end
  return without_watching(refusal, true)
end

local SELDOM = {token_for_offer}
