-- Release plain locks. Follows announce.lua.
-- KEYS: a name per operation.
-- ARGV: field, channel, per operation; then the publishing mode.
-- Answers: 0 the field is gone; otherwise one more than the listeners told.
local mode, answers = ARGV[#ARGV], {}
for op = 1, #KEYS do
  local name, field = KEYS[op], ARGV[2 * op - 1]
  -- The first call only saves the usual case the cost of a Lua function.
  if redis.pcall('hdel', name, field) == 1 or on_hash('hdel', name, field) == 1 then
    answers[op] = 1 + announce(ARGV[2 * op], '0', mode)
  else
    answers[op] = 0
  end
end
return #KEYS == 1 and answers[1] or answers
