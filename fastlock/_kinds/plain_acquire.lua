-- Take plain locks.
-- KEYS: a name per operation.
-- ARGV: field, lease in ms, per operation.
-- Answers: 1 won; -1 the key has no expiry; otherwise busy, as -2 less the ms left.
local answers = {}
for op = 1, #KEYS do
  local name, field, lease = KEYS[op], ARGV[2 * op - 1], ARGV[2 * op]
  local left = call('pttl', name)
  if left == -2 then
    call('hset', name, field, '1')
    call('pexpire', name, lease)
    answers[op] = 1
  else
    local own = on_hash('hexists', name, field)
    -- If it was sent twice it must write again, or WAIT would have nothing to wait for.
    if own == 1 then call('pexpire', name, math.max(left, tonumber(lease))) end
    answers[op] = own == 1 and 1 or -2 - (own and left or math.min(left, POLL_MS))
  end
end
return #KEYS == 1 and answers[1] or answers
