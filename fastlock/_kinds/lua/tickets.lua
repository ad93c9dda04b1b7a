-- Moves a lock between a hold's field and a ticket's. Follows the kind's own file, which may have
-- its own `holds`, `move` and `prolong`. A repeat finds its own new field, and must not lower the
-- expiry.

-- Answers when the ticket expires.
local function detach(op)
  if holds(op, op.field) then
    move(op, op.field, op.ticket, op.lease_ms)
  elseif holds(op, op.ticket) then
    prolong(op, op.ticket, op.lease_ms)
  else
    return GONE
  end
  return now_ms + op.lease_ms
end

local function adopt(op)
  local is_first = holds(op, op.ticket)
  if not (is_first or holds(op, op.field)) then return GONE end
  local answer = next_token(op.token_key, op.token_ttl_ms)
  if is_first then
    move(op, op.ticket, op.field, op.lease_ms)
  else
    prolong(op, op.field, op.lease_ms)
  end
  return answer
end

local function restore(op)
  if not holds(op, op.field) then return GONE end
  move(op, op.field, op.ticket, math.max(1, op.ticket_end_ms - now_ms))
  return DONE
end
