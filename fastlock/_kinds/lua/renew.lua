-- Renew, extend or check exclusive holds. Never lowers an expiry, never creates a key.
-- KEYS: a name per operation.
-- ARGV: field, lease in ms (0 to only check), per operation.
-- Answers: 1 held; 0 the field is gone.
local answers = {}
for op = 1, #KEYS do
  local name, lease = KEYS[op], ARGV[2 * op]
  if on_hash('hexists', name, ARGV[2 * op - 1]) == 1 then
    -- GT came with Redis 7. When it writes nothing we still must, for WAIT's sake, and that write
    -- raises any other error again.
    if lease ~= '0' and redis.pcall('pexpire', name, lease, 'GT') ~= 1 then
      call('pexpire', name, math.max(call('pttl', name), tonumber(lease)))
    end
    answers[op] = 1
  else
    answers[op] = 0
  end
end
return #KEYS == 1 and answers[1] or answers
