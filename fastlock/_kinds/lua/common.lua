-- What the scripts made by `action` in definition.py share. It follows announce.lua and token.lua,
-- and precedes a kind's own file. An action answers for one operation: a positive number for
-- success, or GONE, NOT_A_LOCK or busy(ms left).
local mode = ARGV[#ARGV - 1] -- How to publish, for an action that has a channel.
local DONE, GONE, NOT_A_LOCK = 1, 0, -1
local MAX_DIGEST = 2 ^ 48 -- Any stamp is higher.
local STAMP_MS = 60000 -- How long the second of two calls may follow the first.

-- For a key with no expiry this is NOT_A_LOCK.
local function busy(left_ms)
  return -2 - left_ms
end

-- The server's clock is read before any expiry is set, so that no offer is older than it says.
local clock = call('time')
local now_ms = clock[1] * 1000 + (clock[2] - clock[2] % 1000) / 1000

-- Of the listeners that were just told on the lock's channel, whether any is of another make. Ours
-- also listen to its twin.
local function has_outsiders(op, told)
  if told == 0 then return false end
  local ours, refused = announce(op.channel .. TWIN_SUFFIX, '0', mode)
  return told > ours and not refused
end

local function has_field(name, field)
  return on_hash('hexists', name, field) == 1
end

-- For a key that exists: nil if this operation's own field is in it, and otherwise its refusal.
local function refusal_behind(op, left_ms)
  local own = on_hash('hexists', op.name, op.field)
  if own ~= 1 then return busy(own and left_ms or math.min(left_ms, POLL_MS)) end
end

-- Always writes, so that a WAIT after it has something to wait for.
local function raise_expiry(key, lease_ms)
  call('pexpire', key, digits(math.max(call('pttl', key), lease_ms)))
end

-- Make this operation's field a holder, for the first time or again.
local function grant(op)
  local answer = next_token(op.token_key, op.token_ttl_ms)
  call('hsetnx', op.name, op.field, '1')
  raise_expiry(op.name, op.lease_ms)
  return answer
end

-- The same for a key that does not exist. Any further arguments are fields and their values.
local function create(op, ...)
  local answer = op.token_key and next_token(op.token_key, op.token_ttl_ms) or DONE
  call('hset', op.name, op.field, '1', ...)
  call('pexpire', op.name, op.lease_digits)
  return answer
end

local function holds(op, field)
  return has_field(op.name, field)
end

local function prolong(op, _, lease_ms)
  raise_expiry(op.name, lease_ms)
end

-- The key never ceases to exist, which a migrating slot would not allow.
local function move(op, old_field, new_field, lease_ms)
  -- This changes nothing, but once a script has written, a full server lets it go on.
  call('hdel', op.name, new_field)
  call('hset', op.name, new_field, '1')
  call('hdel', op.name, old_field)
  call('pexpire', op.name, digits(lease_ms))
end

local function recount(op)
  if not has_field(op.name, op.field) then return GONE end
  -- The expiry goes first: once a script has written, a full server lets it go on.
  raise_expiry(op.name, math.max(op.lease_ms, 1))
  call('hset', op.name, op.field, op.depth)
  return DONE
end

-- Answers one more than the ms left.
local function inspect(op)
  local left = call('pttl', op.name)
  if left == -1 then return NOT_A_LOCK end
  return math.max(0, left + 1)
end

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

-- A helper key that the call does not declare, so that the call can go on without it.
local function undeclared_key(prefix, name)
  return prefix .. (name:find('{', 1, true) and name .. '+' or '{' .. name .. '}')
end

-- With unpaired or empty braces, such a key is in another slot of a Cluster. Valkey 9 then fails the
-- script's later commands too, even if that error is caught.
local function splits_slots(name)
  return mode ~= 'classic' and name:find('[{}]') and not name:find('^[^{]*{[^}]+}')
end

local function digest_of(field)
  return 1 + tonumber(redis.sha1hex(field):sub(1, 12), 16)
end

-- Java's threads and min_hold use one field for many holds. So a holder is named by a stamp, which
-- is stored and can be used once. Where an ACL, a migration or a full server prevents that, the
-- field's digest has to do.
local function fingerprint_for(op, field)
  local key, time = undeclared_key(FORCE_KEY, op.name), redis.pcall('time')
  if time.err or splits_slots(op.name) or type(redis.pcall('exists', op.name, key)) == 'table' then
    return digest_of(field)
  end
  local stamp_us, digest = time[1] * 1000000 + time[2], digits(digest_of(field))
  local stored = redis.pcall('get', key) -- Callers that come together share it.
  local unused = type(stored) == 'string' and stored:match('^(%d+) ' .. digest .. '$')
  if unused then return unused + 0 end
  local text = digits(stamp_us) .. ' ' .. digest
  return redis.pcall('set', key, text, 'px', STAMP_MS).err and digest_of(field) or stamp_us
end

-- The digest of the holder that it names, or nil if it has been used.
local function use_fingerprint(op)
  if op.fingerprint + 0 <= MAX_DIGEST then return op.fingerprint + 0 end
  local key = undeclared_key(FORCE_KEY, op.name)
  local stored = redis.pcall('get', key)
  local digest = type(stored) == 'string' and stored:match('^' .. op.fingerprint .. ' (%d+)$')
  return digest and call('del', key) and digest + 0
end

-- Breaking a lock takes two calls, so that a repeated or late one cannot break a later holder's.
-- With a fingerprint of 0 this answers a holder's; with that one it deletes the lock.
local function break_holders(op, key, fields, on_deleted)
  if op.fingerprint == '0' then return fields[1] and fingerprint_for(op, fields[1]) or GONE end
  local digest = use_fingerprint(op)
  for _, field in ipairs(fields) do
    if digest_of(field) == digest then
      call('del', key)
      on_deleted(op)
      return DONE
    end
  end
  return GONE
end

local function break_lock(op, on_deleted)
  local fields = holders_of(op.name)
  return fields and break_holders(op, op.name, fields, on_deleted) or NOT_A_LOCK
end
