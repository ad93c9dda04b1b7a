-- The read/write lock. Follows common.lua. A writer's `field` ends in ":write".
-- Helper key: the claim (ours), set by a writer that waits for readers, which keeps new ones out.
--
-- Each reader also has Redisson's timeout key, which carries its lease; the hash lasts as long as
-- the longest. Those keys cannot be declared, since a reader must look at the others'.
local CLAIM_MS = 2500
-- Before Redis 7.2 the clock runs during a script, so expiries that were set together differ.
local SKEW_MS = 20

local function timeout_key(op, reader, level)
  return op.tag .. ':' .. reader .. ':rwlock_timeout:' .. level
end

-- Naming the hash too makes a migrating slot refuse, where it would call a moved key missing.
local function lease_left_ms(op, key)
  return call('exists', op.name, key) == 2 and call('pttl', key) or -2
end

local function mode_of(op)
  return on_hash('hget', op.name, 'mode')
end

-- Other data may have a `mode` field too. Of any two fields of a lock, one is a holder's.
local function is_read_lock(op)
  if mode_of(op) ~= 'read' then return false end
  for _, field in ipairs(call('hrandfield', op.name, 2)) do
    if field ~= 'mode' then return is_owner(field) end
  end
  return false
end

-- Drop the dead readers, and make the hash last just as long as those that live.
local function fit_to_readers(op, message)
  local hash, longest_ms, dead = call('hgetall', op.name), 0, {}
  local ceiling_ms = call('pttl', op.name) - 2
  for index = 1, #hash, 2 do
    local reader, left = hash[index], 0
    if reader ~= 'mode' then
      for level = 1, tonumber(hash[index + 1]) do
        left = math.max(left, lease_left_ms(op, timeout_key(op, reader, level)))
      end
      if left == 0 then dead[#dead + 1] = reader end
      longest_ms = math.max(longest_ms, left)
      if longest_ms > 0 and longest_ms >= ceiling_ms then break end
    end
  end
  if longest_ms == 0 then
    call('del', op.name)
    announce(op.channel, message, mode)
    return false
  end
  for _, reader in ipairs(dead) do call('hdel', op.name, reader) end
  if longest_ms < ceiling_ms then call('pexpire', op.name, digits(longest_ms)) end
  return true
end

-- `writer` is the owner's own write hold, if it has one.
function actions.read_acquire(op)
  local left = call('pttl', op.name)
  if left == -1 then return NOT_A_LOCK end
  if not has_field(op.name, op.field) and not has_field(op.name, op.writer .. ':write') then
    if left ~= -2 and not is_read_lock(op) then return busy(left) end
    local claim_ms = call('pttl', op.claim)
    if claim_ms >= 0 then return busy(claim_ms) end
  end
  local key = timeout_key(op, op.field, 1)
  local lease_ms = math.max(op.lease_ms, lease_left_ms(op, key))
  call('set', key, '1', 'px', digits(lease_ms))
  call('hsetnx', op.name, 'mode', 'read')
  return grant(op)
end

function actions.read_renew(op)
  local key = timeout_key(op, op.field, 1)
  local own_ms = has_field(op.name, op.field) and lease_left_ms(op, key) or 0
  if own_ms <= 0 then return GONE end
  if op.lease_ms > 0 then raise_expiry(key, op.lease_ms) end
  -- Even a check does this: a Java reader's renewal sets the hash's expiry, and may lower it.
  raise_expiry(op.name, math.max(own_ms, op.lease_ms))
  return DONE
end

function actions.read_recount(op)
  return actions.read_renew(op) == DONE and actions.recount(op) or GONE
end

function actions.read_release(op)
  if not has_field(op.name, op.field) then return GONE end
  local key = timeout_key(op, op.field, 1)
  local own_ms = lease_left_ms(op, key)
  call('hdel', op.name, op.field)
  call('del', key)
  if mode_of(op) == 'read' then
    -- If the hash outlasts this lease, another reader set it, and the others need no looking at.
    local was_longest = own_ms >= call('pttl', op.name) - SKEW_MS
    if was_longest or own_ms < 0 or call('hlen', op.name) == 1 then fit_to_readers(op, '0') end
  end
  return own_ms > 0 and DONE or GONE
end

local function drop_claim(op)
  return call('get', op.claim) == op.field and call('del', op.claim) == 1
end

function actions.write_acquire(op)
  local left = call('pttl', op.name)
  if left == -2 or has_field(op.name, op.field) then
    local answer = grant(op)
    call('hset', op.name, 'mode', 'write')
    call('del', op.claim)
    return answer
  end
  if not op.will_wait then
    if drop_claim(op) then announce(op.channel, '1', mode) end
  elseif left >= 0 and is_read_lock(op) then
    call('set', op.claim, op.field, 'px', CLAIM_MS)
  end
  return busy(left)
end

-- Also how a waiting writer gives up.
function actions.write_release(op)
  if drop_claim(op) then announce(op.channel, '1', mode) end
  if on_hash('hdel', op.name, op.field) ~= 1 then return GONE end
  if fit_to_readers(op, '1') then
    call('hset', op.name, 'mode', 'read')
    announce(op.channel, '1', mode)
  end
  return DONE
end

function actions.read_inspect(op)
  local lock_mode = mode_of(op)
  if lock_mode == 'write' and call('hlen', op.name) < 3 then return GONE end
  return actions.inspect(op)
end

function actions.write_inspect(op)
  return mode_of(op) == 'read' and GONE or actions.inspect(op)
end

-- Like Redisson, each side breaks only its own mode.
local function force_unless(op, other_mode, message)
  if mode_of(op) == other_mode and holders_of(op.name) then return GONE end
  return force(op, function() announce(op.channel, message, mode) end)
end

function actions.read_force(op)
  return force_unless(op, 'write', '0')
end

function actions.write_force(op)
  return force_unless(op, 'read', '1')
end
