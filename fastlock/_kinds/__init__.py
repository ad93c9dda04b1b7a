"""The kinds of lock: a file for each, with its Lua beside it. `lua/` has what they share."""
