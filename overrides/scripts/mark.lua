-- Replaces a store's mark. KEYS[1] is a sorted set of marks, scored by the millisecond at which each ends.
--
-- ARGV   the old mark; the new one, or '' for none; its life in milliseconds

local old, new, life = ARGV[1], ARGV[2], ARGV[3]
local now = math.floor(microseconds() / 1000)

if new ~= '' then
  call('ZADD', key, integer(now + tonumber(life)), new)
  call('PEXPIRE', key, life)
end
if old ~= new then
  call('ZREM', key, old)
end
return call('ZREMRANGEBYSCORE', key, '-inf', integer(now))
