-- Shared by the scripts that make a new holder.

-- Lua's own conversion keeps only 14 digits.
local function digits(number)
  return string.format('%.0f', number)
end

local clock_us
local clock_digits

-- The answer for a new holder: its token, or 1 if the lock has no token key. A counter that was
-- lost starts again from the clock, which is ahead of every earlier token.
local function next_token(key, ttl_ms)
  if not key then return 1 end
  local last = tonumber((call('get', key) or '0'):match('^%d+$') or '')
  -- From 2^53 on, adding one to a Lua number may leave it as it was.
  if not last or last >= 2 ^ 53 then error('the token key does not hold a count below 2^53') end
  if not clock_us then
    local time = call('time')
    clock_us = time[1] * 1000000 + time[2]
    clock_digits = digits(clock_us)
  end
  local text = last < clock_us and clock_digits or digits(last + 1)
  if ttl_ms == '0' then call('set', key, text) else call('set', key, text, 'px', ttl_ms) end
  return last < clock_us and clock_us or last + 1
end
