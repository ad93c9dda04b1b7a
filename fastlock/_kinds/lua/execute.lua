-- Run a caller's commands, and release nothing. Follows guarded.lua.
-- KEYS: the lock's, and then all that the commands name.
return run_commands(1)
