-- Goes in front of a script, to run it at a time of the test's choosing.
--
-- The time is the last 16 bytes of the last argument, in decimal microseconds. Keys expire by the
-- server's real clock, so they are given an hour more. A TTL that Redis would refuse is left alone.

local redis = (function(real)
  local time = string.sub(ARGV[#ARGV], -16)
  ARGV[#ARGV] = string.sub(ARGV[#ARGV], 1, -17)

  -- ttlIndex returns where a command's arguments have a TTL, if they do.
  local function ttlIndex(name, args)
    if name == 'PEXPIRE' or name == 'PSETEX' then
      return 2
    end
    for i = 3, name == 'SET' and #args or 0 do
      if args[i] == 'PX' then
        return i + 1
      end
    end
  end

  local function withClock(send)
    return function(name, ...)
      if name == 'TIME' then
        return {string.sub(time, 1, 10), string.sub(time, 11)}
      end
      local args = {...}
      local ttl = ttlIndex(name, args)
      if ttl and string.find(args[ttl], '^[1-9]%d*$') then
        args[ttl] = string.format('%d', args[ttl] + 3600000)
      end
      return send(name, unpack(args))
    end
  end
  return setmetatable({call = withClock(real.call), pcall = withClock(real.pcall)}, {__index = real})
end)(redis)

