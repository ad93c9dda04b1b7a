-- The read/write lock, for a client that can be offered it. Follows read_write.lua and
-- wait_queue.lua.
--
-- It goes by phases: the writers that are waiting, and then the readers that are. Writers are in
-- the wait queue. `op.readers` is a hash with the field and entry of one waiting reader for each
-- client. Those get a reservation, which begins their phase. The other readers hear of it on the
-- channel, and pass the next writer's claim if they were waiting when it began: at the time in the
-- field `read_phase` of `op.entries`.

local function client_of(op)
  return op.field:sub(1, 36)
end

local function forget_reader(op)
  local record = call('hget', op.readers, client_of(op))
  if record and record:match('^%S+') == op.field then call('hdel', op.readers, client_of(op)) end
end

local function read_in_queue(op)
  local phase_ms = call('hget', op.entries, 'read_phase')
  local answer = read_acquire(op, phase_ms and now_ms - op.waited_ms <= phase_ms + 0)
  if answer < NOT_A_LOCK and op.will_wait then
    call('hset', op.readers, client_of(op), op.field .. ' ' .. entry_of(op, false))
    call('pexpire', op.readers, KEEP_MS)
    return watching(answer)
  end
  forget_reader(op)
  return answer
end

local function read_to_queue(op)
  forget_reader(op)
  return read_release(op)
end

local function enter_reader(op, reader, lease_ms)
  call('set', timeout_key(op, reader, 1), '1', 'px', lease_ms)
  call('hset', op.name, 'mode', 'read', reader, '1')
  raise_expiry(op.name, tonumber(lease_ms))
end

local function enter_writer(op, writer, lease_ms)
  call('hset', op.name, 'mode', 'write', writer, '1')
  call('pexpire', op.name, lease_ms)
end

local function offer_to_readers(op)
  local records, admitted = call('hgetall', op.readers), false
  call('del', op.readers)
  for index = 2, #records, 2 do
    local reader, entry = records[index]:match('^(%S+) (.*)')
    if age_ms(entry) <= STALE_MS and offer(op, reader, entry, enter_reader) then
      admitted = true
    end
  end
  return admitted
end

local function record_read_phase(op)
  call('hset', op.entries, 'read_phase', now_ms .. '')
  call('pexpire', op.entries, call('exists', op.queue) == 1 and KEEP_MS or IDLE_KEEP_MS)
end

-- The lock is now read. The first writer keeps later readers out, and listens for the last to
-- leave.
local function begin_read_phase(op)
  call('hdel', op.entries, 'holder', 'writers_left')
  local first = prompt_first(op, 0)
  if first then call('set', op.claim, first, 'px', CLAIM_MS) end
  record_read_phase(op)
  announce(op.channel, '1', mode)
  return PASSED_ON
end

-- The first release that finds readers waiting counts the writers in the queue, and only so many go
-- before those readers. Were it one at a time, each writer would wait for a read phase for every
-- writer ahead of it.
local function readers_are_due(op)
  if call('exists', op.readers) == 0 then return false end
  local writers = tonumber(call('hget', op.entries, 'writers_left')) or call('llen', op.queue)
  if writers == 0 or call('exists', op.entries) == 0 then return true end
  call('hset', op.entries, 'writers_left', digits(writers - 1))
  return false
end

local function take_write(op)
  return write_acquire(op)
end

local function write_in_queue(op)
  return acquire_in_queue(op, mode_of(op) == 'write' and call('pttl', op.name) or -1, take_write)
end

-- Also how a waiter gives up.
local function write_to_queue(op)
  local released, has_readers = remove_writer(op)
  if not released then
    give_up(op)
    return GONE
  end
  leave_queue(op)
  if has_readers then return begin_read_phase(op) end
  local is_due = schedule_opening(op)
  if not is_due then
    if readers_are_due(op) and offer_to_readers(op) then return begin_read_phase(op) end
    if pass_to_first(op, enter_writer) then return PASSED_ON end
  end
  local answer, outsiders = open(op, '1', is_due)
  if outsiders and is_due then
    call('set', outsider_key(op), '1', 'px', OUTSIDER_MS)
  elseif call('exists', op.readers) == 1 and offer_to_readers(op) then
    return begin_read_phase(op)
  end
  return answer
end

local SELDOM = {offer_to_readers, begin_read_phase, take_write}
