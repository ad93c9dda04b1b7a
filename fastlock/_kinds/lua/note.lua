-- A hold's note: since when it is held, by which process, and what for. Follows the kind's own
-- file.

local function note(op)
  if op.lease_ms == 0 then
    call('del', op.note)
  elseif holds(op, op.field) then
    local text = digits(now_ms - op.held_ms) .. ' ' .. op.note_text
    if not call('set', op.note, text, 'nx', 'px', digits(op.lease_ms)) then
      raise_expiry(op.note, op.lease_ms)
    end
  end
  return DONE
end
