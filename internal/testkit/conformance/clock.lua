-- Goes in front of a script, to run it at a time of the test's choosing.
--
-- The time is the last 16 bytes of the last argument, in decimal microseconds. Keys expire by the
-- server's real clock, so they are given an hour more. A TTL that Redis would refuse is left alone.

local redis = (function(real)
  local time = string.sub(ARGV[#ARGV], -16)
  ARGV[#ARGV] = string.sub(ARGV[#ARGV], 1, -17)

  local function call(name, ...)
    if name == 'TIME' then
      return {string.sub(time, 1, 10), string.sub(time, 11)}
    end
    local args = {...}
    local ttl = name == 'PEXPIRE' and 2 or name == 'SET' and args[3] == 'PX' and 4
    if ttl and string.find(args[ttl], '^[1-9]%d*$') then
      args[ttl] = string.format('%d', args[ttl] + 3600000)
    end
    return real.call(name, unpack(args))
  end
  return setmetatable({call = call}, {__index = real})
end)(redis)

