-- The fair lock. Follows common.lua. Helper keys:
--   the queue, a list of waiters, oldest first (Redisson's);
--   the deadlines, after which Redisson drops a waiter from the queue's head (Redisson's);
--   the pulses, after which a fastlock waiter that has not asked again is dead (ours).
local QUEUE, DEADLINES, PULSES = 1, 2, 3
local PULSE_MS = 3500
local JAVA_WAIT_MS = 300000

local time = call('time')
local now_ms = time[1] * 1000 + math.floor(time[2] / 1000)

local function wake(op, waiter)
  return announce(op.channel .. ':' .. waiter, '0', mode)
end

local function leave(op, waiter)
  if call('zrem', op.helpers[DEADLINES], waiter) == 1 then
    call('lrem', op.helpers[QUEUE], 1, waiter)
  end
  call('zrem', op.helpers[PULSES], waiter)
end

-- Drops the dead, and returns the first waiter that lives.
local function live_head(op)
  for _, waiter in ipairs(call('zrangebyscore', op.helpers[PULSES], '-inf', digits(now_ms))) do
    leave(op, waiter)
  end
  while true do
    local head = call('lindex', op.helpers[QUEUE], 0)
    if not head or call('zscore', op.helpers[PULSES], head) then return head end
    if tonumber(call('zscore', op.helpers[DEADLINES], head) or 0) > now_ms then return head end
    call('lpop', op.helpers[QUEUE])
    call('zrem', op.helpers[DEADLINES], head)
    -- A Java waiter that is overdue may still live, asleep until it is told to ask again.
    wake(op, head)
  end
end

local function has_java_waiters(op)
  return call('llen', op.helpers[QUEUE]) > call('zcard', op.helpers[PULSES])
end

-- Java waiters do not poll, so one behind a dead head would sleep on. Once woken, Redisson 4 keeps
-- asking; Redisson 3 sleeps until its deadline less its wait, which is set to after the pulse.
local function rouse_first_java_waiter(op)
  for _, waiter in ipairs(call('lrange', op.helpers[QUEUE], 0, -1)) do
    if not call('zscore', op.helpers[PULSES], waiter) then
      local deadline = digits(now_ms + PULSE_MS + JAVA_WAIT_MS + 1)
      local reply = redis.pcall('zadd', op.helpers[DEADLINES], 'XX', 'GT', deadline, waiter)
      -- A full server must still release.
      if type(reply) == 'table' and not reply.err:find('OOM', 1, true) then error(reply.err) end
      return wake(op, waiter)
    end
  end
end

local function call_next(op)
  local head = live_head(op)
  if not head or call('exists', op.name) == 1 or wake(op, head) > 0 then return end
  if call('zscore', op.helpers[PULSES], head) and has_java_waiters(op) then
    rouse_first_java_waiter(op)
  end
end

-- Each Java waiter ahead of us will lower our deadline by its own wait when it leaves the queue.
-- Without that much added, Java would then take us for dead.
local function allowance_ms(op)
  local total = 0
  if has_java_waiters(op) then
    for _, waiter in ipairs(call('lrange', op.helpers[QUEUE], 0, -1)) do
      if waiter == op.field then break end
      if not call('zscore', op.helpers[PULSES], waiter) then
        local deadline = tonumber(call('zscore', op.helpers[DEADLINES], waiter) or 0)
        total = math.max(total + JAVA_WAIT_MS, deadline - now_ms)
      end
    end
  end
  return total
end

local function stand_in_line(op)
  if not call('zscore', op.helpers[DEADLINES], op.field) then
    call('rpush', op.helpers[QUEUE], op.field)
  end
  call('zadd', op.helpers[PULSES], digits(now_ms + PULSE_MS), op.field)
  local patience_ms = PULSE_MS + allowance_ms(op)
  call('zadd', op.helpers[DEADLINES], digits(now_ms + patience_ms), op.field)
  raise_expiry(op.helpers[PULSES], patience_ms + JAVA_WAIT_MS)
end

function actions.acquire(op)
  local left = call('pttl', op.name)
  if left ~= -2 and has_field(op.name, op.field) then return grant(op) end
  if left == -1 then return NOT_A_LOCK end
  -- A full server refuses only a script's first write, so that must be the one that takes memory.
  if op.will_wait then stand_in_line(op) end
  local first = call('lindex', op.helpers[QUEUE], 0)
  local head = live_head(op)
  if left == -2 and (not head or head == op.field) then
    local answer = grant(op)
    leave(op, op.field)
    return answer
  end
  if not op.will_wait then leave(op, op.field) end
  if left == -2 and head ~= first then call_next(op) end
  return busy(left == -2 and PULSE_MS or left)
end

-- Also how a waiter gives up.
function actions.release(op)
  local released = on_hash('hdel', op.name, op.field) == 1
  leave(op, op.field)
  call_next(op)
  return released and DONE or GONE
end

function actions.force(op)
  return force(op, call_next)
end

return run(3)
