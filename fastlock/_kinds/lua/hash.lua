-- Shared by all scripts.
local call = redis.call
-- A lock that is not a hash, such as redis-py's, publishes no release, so its waiters poll.
local POLL_MS = 100

-- A hash command, on a name that may hold another type of key, in which case it answers false. Any
-- other error, such as a refused write, is raised by making the call again.
local function on_hash(command, name, field)
  local reply = redis.pcall(command, name, field)
  if reply == 1 or type(reply) ~= 'table' then return reply end
  if reply.err:find('WRONGTYPE', 1, true) then return false end
  return call(command, name, field)
end

