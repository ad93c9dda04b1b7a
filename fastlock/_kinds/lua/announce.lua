-- Shared by the scripts that release.

-- Publish a release; returns how many listeners this node told, and whether it was refused. `mode`
-- is classic, sharded or both. A user may have no right to the channel, Redis 6 has no SPUBLISH,
-- and odd braces put the channel in another slot. No such error is raised: the release is done, and
-- waiters also poll.
local function announce(channel, message, mode)
  local told = 0
  if mode ~= 'classic' then
    local sharded = redis.pcall('spublish', channel, message)
    if type(sharded) == 'number' then
      if mode == 'sharded' then return sharded end
      told = sharded
    end
  end
  local classic = redis.pcall('publish', channel, message)
  if type(classic) ~= 'number' then return told, true end
  return math.max(told, classic)
end

