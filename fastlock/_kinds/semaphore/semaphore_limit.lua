-- What a semaphore keeps on the server, and so what its limit is. Follows common.lua.
--
-- The lock's key counts the free permits, and `op.holders` is a sorted set of the others, by when
-- they expire. Their sum is the limit. Java and 0.2.0 know only those two keys, so the two always
-- decide who may enter. A third, the record, says how these scripts last left them:
--
--   policy      one of the three below
--   limit       if the sum is no longer this, somebody else has set it, or holders have been lost
--   held, own   how many permits were held, and how many of them these scripts had given out
--   set_us      the stamp of the latest number that was set
--   asked_ms    when the latest acquire began that changed the limit
--   asker       its field
--
-- The record is not among the call's keys. A user may have no right to it, and a migrating slot may
-- have it on another node; either would fail the whole call. Without it, the stored number wins.
local FOLLOWING = 'following' -- Each acquire sets the limit, and the keys go when they are idle.
local PINNED = 'pinned' -- The limit and the counter stay.
local EXPIRING = 'expiring' -- Another client stored the limit, and gave the counter an expiry.
local RECORD_PATTERN = '^(%l+) (%-?%d+) (%d+) (%d+) (%d+ %d+ %S*)$'
local HISTORY_PATTERN = '^(%d+) (%d+) (.*)' -- Its last three fields, which few operations need.
local JAVA_PERMIT_BYTES = 16
local MANY_HOLDERS = '100' -- No operation looks at more.
local FOR_EVER_MS = '900000000000000' -- The documented ACL has no PERSIST.

-- Nil if the key has another type.
local function if_typed(...)
  local reply = redis.pcall(...)
  if type(reply) ~= 'table' or not reply.err then return reply end
  if not reply.err:find('WRONGTYPE', 1, true) then return call(...) end
end

local function now_us()
  return clock[1] * 1000000 + clock[2]
end

local function last_set_us(record)
  return record.history:match('^%d+') + 0
end

-- No acquire that came before counts as the latest any more.
local function record_setting(record, set_us)
  record.history = digits(set_us) .. ' 0 '
end

-- Looks at the permits that expire last, and returns when the last one does. Java never prolongs
-- the keys, and its permits may outlast them, so one of Java's pins the limit.
local function look_at_holders(op, count)
  local record, found = op.record, call('zrange', op.holders, '-' .. count, '-1', 'withscores')
  for index = 1, #found, 2 do
    if #found[index] == JAVA_PERMIT_BYTES then record.policy, record.is_stale = PINNED, true end
  end
  return found[#found] + 0
end

-- The counter and the holders are not as the record has them. `reply` is what reading that gave.
local function reconcile(op, reply, limit, held)
  local record = op.record
  -- Naming the counter too makes an importing node refuse, where it would call the record missing.
  if not reply and op.free then reply = redis.pcall('exists', op.name, record.key) end
  if type(reply) == 'table' then
    record.is_out_of_reach = true
    record.is_migrating = reply.err:find('non local') or reply.err:find('rehashing')
  end
  if not op.free and limit and op.held > 0 then -- Only the counter was lost.
    op.free, record.is_stale = limit - op.held, true
  elseif not op.free then
    op.free, record.is_new = op.permits - op.held, true
    record.policy = record.is_out_of_reach and EXPIRING or FOLLOWING
    record_setting(record, last_set_us(record))
  elseif not limit then
    record.policy = call('pttl', op.name) < 0 and PINNED or EXPIRING
  elseif op.free + op.held ~= limit then
    record.is_stale = true
    -- Whoever removes a holder also raises the counter, so these went with their key.
    -- It looks the same if Java removes all of our permits and lowers the limit by as many.
    if op.held == 0 and record.own > 0 and op.free == limit - held then
      op.free = limit
    else
      record.policy = PINNED
      record_setting(record, math.max(last_set_us(record), now_us()))
    end
  end
  record.own = math.min(record.own, op.held)
  if op.held > 0 and record.policy ~= PINNED then look_at_holders(op, MANY_HOLDERS) end
end

-- The operations of a call often find the same, and reading text costs more than the commands do.
local parsed = {}

local function parse_record(text)
  local policy, limit, held, own, history = text:match(RECORD_PATTERN)
  parsed[text] = policy and {policy, limit + 0, held + 0, own + 0, history}
    or {false, false, false, 0, '0 0 '}
  return parsed[text]
end

-- Sets `op.free`, `op.held` and `op.record`, which `is_stale` if they need saving. Writes nothing.
-- False if the name has other data.
local function read(op)
  local name = op.name
  local text, held_now = if_typed('get', name), if_typed('zcard', op.holders)
  if not held_now or text == nil then return false end
  local free = text and (text == '0' or #text <= 11 and text:find('^%-?[1-9]%d*$')) and text + 0
  if text and not free then return false end
  local key = undeclared_key(LIMIT_KEY, name)
  local reply = redis.pcall('get', key)
  local stored = type(reply) == 'string' and reply or ''
  local policy, limit, held, own, history = unpack(parsed[stored] or parse_record(stored))
  op.free, op.held = free, held_now
  op.record = {key = key, policy = policy, own = own, history = history}
  if not (free and held_now == held and free + held_now == limit) then
    reconcile(op, reply, limit, held)
  end
  return true
end

-- Writes the counter, the record and every expiry. `last_ms` is when the last permit expires, if
-- the caller knows. One that does not know the limit gives 0 permits, and so makes no counter.
--
-- In a migrating slot, any command on a key that the script has just emptied fails. So this is
-- always the next thing done after the set is written, and it leaves an empty set alone.
local function save(op, last_ms)
  local record, held = op.record, op.held
  if record.is_new and op.permits == '0' then return end
  if held > 0 and record.policy ~= PINNED then last_ms = last_ms or look_at_holders(op, '1') end
  local free, ttl_ms = digits(op.free), DEFAULT_IDLE_TTL_MS
  if record.policy == PINNED then -- Its record still expires, since having none means the same.
    call('set', op.name, free)
    if held > 0 and call('pttl', op.holders) >= 0 then call('pexpire', op.holders, FOR_EVER_MS) end
  else
    if op.idle_ttl_ms ~= '0' then ttl_ms = op.idle_ttl_ms end
    if last_ms and last_ms > now_ms then
      ttl_ms = digits(math.min(last_ms - now_ms, FOR_EVER_MS) + ttl_ms)
    end
    call('set', op.name, free, 'px', ttl_ms)
    if held > 0 then call('pexpire', op.holders, ttl_ms) end
  end
  if record.is_out_of_reach then return end
  -- The record must outlast every stamp that it has to refuse.
  if op.idle_ttl_ms ~= '0' and ttl_ms + 0 <= STAMP_MS then
    local void_ms = record.history:match('^%d+') / 1000 + STAMP_MS + 1
    ttl_ms = digits(math.max(ttl_ms + 0, void_ms - now_ms))
  end
  local text = record.policy .. ' ' .. digits(op.free + held) .. ' ' .. digits(held) .. ' '
    .. digits(record.own) .. ' ' .. record.history
  call('set', record.key, text, 'px', ttl_ms)
end

-- How many grants its client had made by then, modulo 2^32: see next_grant_number in names.pxd.
local function count_in(field)
  return tonumber(field:sub(38, -10)) or 0
end

-- For an acquire. A waiter that asks again, or a copy that the network has delayed, began before
-- the latest change and so changes nothing.
local function follow(op)
  local record, field, asked_ms = op.record, op.field, now_ms - op.waited_ms
  local set_us, latest_ms, asker = record.history:match(HISTORY_PATTERN)
  if asker:sub(1, 36) == field:sub(1, 36) then
    if (count_in(field) - count_in(asker)) % 2 ^ 32 >= 2 ^ 31 then return end
  elseif asked_ms < latest_ms + 0 and latest_ms + 0 <= now_ms then
    return -- A time still to come only shows that the clock has stepped back.
  end
  record.history = set_us .. ' ' .. digits(asked_ms) .. ' ' .. field
  op.free, record.is_stale = op.permits - op.held, true
end

local SELDOM = {reconcile, follow}
