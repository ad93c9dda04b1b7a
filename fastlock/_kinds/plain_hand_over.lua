-- Pass plain or fenced locks from one field to another. Follows token.lua.
-- KEYS: per operation, the name, and for a fenced lock its token key.
-- ARGV: new field, lease in ms, old field, the token's time to live in ms, per operation.
-- Answers: 0 the old field is gone; otherwise the new holder's token, or 1.
local count, answers = #ARGV / 4, {}
local fenced = #KEYS > count
for op = 1, count do
  local name, old_field = KEYS[fenced and 2 * op - 1 or op], ARGV[4 * op - 1]
  if on_hash('hexists', name, old_field) == 1 then
    answers[op] = next_token(fenced and KEYS[2 * op], ARGV[4 * op])
    -- The key never ceases to exist, which a migrating slot would not allow.
    call('hset', name, ARGV[4 * op - 3], '1')
    call('hdel', name, old_field)
    call('pexpire', name, ARGV[4 * op - 2])
  else
    answers[op] = 0
  end
end
return count == 1 and answers[1] or answers
