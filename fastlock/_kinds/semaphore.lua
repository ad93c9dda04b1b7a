-- The semaphore. Follows common.lua. The lock's key counts the free permits, and `op.holders` is a
-- sorted set of the others, by when they expire. Their sum is the number of permits, so the two are
-- always changed together. A permit stays taken until it is reclaimed, even if it has expired.
--
-- In a migrating slot, any command on a key that the script has just emptied fails. So the counter
-- is always the next thing written after the set.
local LONGEST_SLEEP_MS = 1000
local ABOVE_ANSWER, MAX_REPORTED_PERMITS = 2 ^ 32, 2 ^ 20 -- See ANSWER_BITS in types.pxd.

-- Nil if the key has another type.
local function if_typed(...)
  local reply = redis.pcall(...)
  if type(reply) ~= 'table' or not reply.err then return reply end
  if not reply.err:find('WRONGTYPE', 1, true) then return call(...) end
end

-- Sets `op.free` and `op.held`. False if the name has other data.
local function load(op)
  local text = if_typed('get', op.name)
  op.held = if_typed('zcard', op.holders)
  op.is_new = text == false
  if not op.held or text == nil then return false end
  op.free = op.is_new and op.permits - op.held
    or (text == '0' or #text <= 11 and text:find('^%-?[1-9]%d*$')) and text + 0
  return op.free
end

-- A caller that does not know the number of permits gives 0, and so makes no counter.
local function set_free(op, free)
  op.free = free
  if not op.is_new or op.permits ~= '0' then call('set', op.name, digits(free), 'keepttl') end
end

-- Java's waiters never poll, and cannot take a negative number.
local function announce_free(op)
  return op.free > 0 and announce(op.channel, digits(op.free), mode) or 0
end

local function last_expiry_ms(op)
  return tonumber(call('zrange', op.holders, '-1', '-1', 'withscores')[2] or 0)
end

local function outlast_permits(op) -- Seldom.
  local needed_ms = math.max(1, last_expiry_ms(op) - now_ms + 1)
  for _, key in ipairs({op.name, op.holders}) do
    if op.idle_ttl_ms ~= '0' then
      call('pexpire', key, digits(needed_ms + op.idle_ttl_ms))
    elseif call('pttl', key) >= 0 then
      raise_expiry(key, needed_ms)
    end
  end
end

-- Another client may have given the set an expiry.
local function fit_expiry(op)
  if op.idle_ttl_ms ~= '0' or call('pttl', op.holders) >= 0 then outlast_permits(op) end
end

local function reclaim(op) -- Seldom.
  local count = call('zremrangebyscore', op.holders, '-inf', digits(now_ms))
  if count == 0 then return end
  op.held = op.held - count
  set_free(op, op.free + count)
  announce_free(op)
end

local function holds(op, field)
  return tonumber(if_typed('zscore', op.holders, field) or 0) > now_ms
end

-- The score goes through infinity so that it always changes, for WAIT's sake. The removal of
-- nothing comes first, since a full server lets a script go on once it has tried to write.
local function prolong(op, field, lease_ms) -- Seldom.
  local until_ms = math.max(call('zscore', op.holders, field) + 0, now_ms + lease_ms)
  call('zrem', op.holders, '')
  call('zadd', op.holders, '+inf', field)
  call('zadd', op.holders, digits(until_ms), field)
  fit_expiry(op)
end

local function move(op, old_field, new_field, lease_ms)
  call('zadd', op.holders, digits(now_ms + lease_ms), new_field)
  call('zrem', op.holders, old_field)
  fit_expiry(op)
end

local function enter_holder(op, field, lease_ms)
  call('zadd', op.holders, digits(now_ms + lease_ms), field)
  op.held = op.held + 1
  set_free(op, op.free - 1)
  fit_expiry(op)
end

local function refusal(op) -- Seldom.
  local first_ms = call('zrange', op.holders, '0', '0', 'withscores')[2] or math.huge
  return busy(math.max(0, math.min(first_ms - now_ms, LONGEST_SLEEP_MS)))
end

-- `reserved` permits are left to others.
local function take_permit(op, reserved)
  if op.held > 0 and call('zscore', op.holders, op.field) then
    prolong(op, op.field, op.lease_ms)
    return DONE
  end
  if op.free <= reserved then reclaim(op) end
  if op.free <= reserved then return refusal(op) end
  enter_holder(op, op.field, op.lease_ms)
  return DONE
end

local function with_stored_permits(op, answer)
  local permits = op.free + op.held
  if permits == op.permits + 0 then return answer end
  local report = (1 + math.max(0, math.min(permits, MAX_REPORTED_PERMITS))) * ABOVE_ANSWER
  return answer + (answer > 0 and report or -report)
end

local function acquire(op)
  if not load(op) then return NOT_A_LOCK end
  return with_stored_permits(op, take_permit(op, 0))
end

local function release(op, pass_on)
  if not load(op) then return if_typed('zrem', op.holders, op.field) == 1 and DONE or GONE end
  local released = call('zrem', op.holders, op.field) == 1
  if released then
    op.held = op.held - 1
    set_free(op, op.free + 1)
  end
  if pass_on then
    pass_on(op, released)
  elseif released then
    announce_free(op)
  end
  if released and op.idle_ttl_ms ~= '0' then
    if op.held > 0 then outlast_permits(op) else call('pexpire', op.name, op.idle_ttl_ms) end
  end
  return released and DONE or GONE
end

local function renew(op)
  if not holds(op, op.field) then return GONE end
  if op.lease_ms > 0 then prolong(op, op.field, op.lease_ms) end
  return DONE
end

-- Answers one more than the ms that the last permit has left.
local function inspect(op)
  if not load(op) then return NOT_A_LOCK end
  local left_ms = last_expiry_ms(op) - now_ms
  return left_ms > 0 and left_ms + 1 or GONE
end

-- Answers one more than the count.
local function count_free(op)
  if not load(op) then return NOT_A_LOCK end
  reclaim(op)
  return 1 + math.max(0, op.free)
end

local function resize(op)
  if not load(op) then return NOT_A_LOCK end
  op.is_new = false
  set_free(op, op.permits - op.held)
  fit_expiry(op)
  announce_free(op)
  return DONE
end

local function force(op)
  if not load(op) then return NOT_A_LOCK end
  local fields = call('zrangebyscore', op.holders, '(' .. digits(now_ms), '+inf')
  for _, field in ipairs(fields) do
    if #field ~= 16 and not is_owner(field) then return NOT_A_LOCK end
  end
  return break_holders(op, op.holders, fields, function()
    set_free(op, op.free + op.held)
    announce_free(op)
  end)
end
