-- The frame of the scripts with several actions: after announce.lua and token.lua, before a kind's.
-- KEYS: per operation, the name, its kind's helper keys, and for a fenced acquire the token key.
-- ARGV: per operation the six values unpacked in `run`; then the publishing mode and the action.
-- Answers, one per operation: positive for success; 0 gone; -1 not a lock; or busy(ms left).
local mode = ARGV[#ARGV - 1]
local DONE, GONE, NOT_A_LOCK = 1, 0, -1
local actions = {}

-- For a key with no expiry this is NOT_A_LOCK.
local function busy(left_ms)
  return -2 - left_ms
end

local function has_field(name, field)
  return on_hash('hexists', name, field) == 1
end

-- Always writes, so that a WAIT after it has something to wait for.
local function raise_expiry(key, lease_ms)
  call('pexpire', key, digits(math.max(call('pttl', key), lease_ms)))
end

-- Make this operation's field a holder, for the first time or again.
local function grant(op)
  local answer = next_token(op.token_key, op.detail)
  call('hsetnx', op.name, op.field, '1')
  raise_expiry(op.name, op.lease_ms)
  return answer
end

-- `detail` is the new count.
function actions.recount(op)
  if not has_field(op.name, op.field) then return GONE end
  -- The expiry goes first: once a script has written, a full server lets it go on.
  raise_expiry(op.name, math.max(op.lease_ms, 1))
  call('hset', op.name, op.field, op.detail)
  return DONE
end

-- Answers one more than the ms left.
function actions.inspect(op)
  local left = call('pttl', op.name)
  if left == -1 then return NOT_A_LOCK end
  return math.max(0, left + 1)
end

local OWNER = '^%x+%-%x+%-%x+%-%x+%-%x+:%-?%d+'

local function is_owner(field)
  return field:find(OWNER .. '$') or field:find(OWNER .. ':write$')
end

-- The holders' fields, or nil if the key is not shaped like a Redisson lock.
local function holders_of(name)
  if not on_hash('hexists', name, 'mode') then return nil end
  local size, lock_mode = call('hlen', name), call('hget', name, 'mode')
  if size > 1 and lock_mode ~= 'read' and lock_mode ~= 'write' then return nil end
  local hash, fields = call('hgetall', name), {}
  for index = 1, #hash, 2 do
    local field = hash[index]
    if field ~= 'mode' or size == 1 then
      if not (is_owner(field) and hash[index + 1]:find('^%d+$')) then return nil end
      fields[#fields + 1] = field
    end
  end
  return fields
end

-- Breaking a lock takes two calls, so that a repeated one cannot break a later holder's. With a
-- `detail` of 0 this answers a holder's fingerprint; with that fingerprint it deletes the lock.
local function force(op, on_deleted)
  local fields = holders_of(op.name)
  if not fields then return NOT_A_LOCK end
  for _, field in ipairs(fields) do
    local fingerprint = 1 + tonumber(redis.sha1hex(field):sub(1, 12), 16)
    if op.detail == '0' then return fingerprint end
    if fingerprint == tonumber(op.detail) then
      call('del', op.name)
      on_deleted(op)
      return DONE
    end
  end
  return GONE
end

local function run(helper_count)
  local action, count = actions[ARGV[#ARGV]], (#ARGV - 2) / 6
  local stride, answers = #KEYS / count, {}
  for index = 0, count - 1 do
    local key, argument = index * stride + 1, index * 6
    answers[index + 1] = action({
      name = KEYS[key],
      helpers = { unpack(KEYS, key + 1, key + helper_count) },
      token_key = stride > helper_count + 1 and KEYS[key + stride - 1],
      field = ARGV[argument + 1],
      lease_ms = tonumber(ARGV[argument + 2]),
      detail = ARGV[argument + 3],
      other_field = ARGV[argument + 4],
      will_wait = ARGV[argument + 5] == '1',
      channel = ARGV[argument + 6],
    })
  end
  return answers
end

