-- The plain and fenced lock, for a client that can be offered it. Follows wait_queue.lua.

local function take_in_turn(op) -- Seldom.
  return acquire_in_queue(op, acquire)
end

local function plain_in_queue(op)
  local left = call('pttl', op.name)
  local must_wait = left >= 0 and op.will_wait and not has_field(op.name, op.field)
  return must_wait and join_queue(op, busy(left)) or take_in_turn(op)
end

-- Also how a waiter gives up.
local function plain_to_queue(op)
  if on_hash('hdel', op.name, op.field) ~= 1 then
    give_up(op)
    return GONE
  end
  leave_queue(op)
  if call('exists', op.name) == 1 then return DONE end -- A Java reader can enter a plain lock.
  local is_due = must_open(op)
  if not is_due and offer_to_first(op, enter_alone) then return PASSED_ON end
  return (open(op, '0', is_due))
end
