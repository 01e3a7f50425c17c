-- Reads the clock, and decides the usual batch of a replica that isn't busy: one plain operation. Redis
-- is given this before header.lua and the other drivers, so that it needn't make their functions. Any
-- other batch goes on to batch.lua, which describes the input and the reply.

local FITS, MORE, UNIT = 1, 2, 16
local input, keys = ARGV[#ARGV], KEYS[1] and KEYS or ARGV
local time = redis.call('TIME')
now = time[1] * 1e6 + time[2]

-- After an error, miniredis cuts functions off from later assignments, such as header.lua's.
local cause -- of the one operation's failure
if #input > 0 and not struct.onMiniredis then
  local next, _, operations, most, least, count, _, place, cost, _, name, penalty, max, a, b, c, d = struct.unpack('>I4HHLLBBHLI4sLLLLLL', input)
  if next == 0 and operations == 1 and count == 0 then
    local request = {verb = 'take', cost = cost, max = max, calls = most, mayWrite = least > 0, value = false, fit = 0, plain = true}
    local key, decide, storage = keys[place], algorithm(name)
    local ok, units, _, used, second, third, fourth, fifth
    if storage then
      ok, request.value = pcall(storage.read, request, key, a, b, c, d)
    else
      ok, request.value = pcall(redis.call, 'GET', key)
    end
    if ok then
      ok, units, _, used, second, third, fourth, fifth = pcall(decide, request, key, request.value, a, b, c, d)
    else
      units = request.value
    end
    if ok and units and (units > 0 or penalty == 0) then
      local head = units * UNIT + (request.fit * cost > units and FITS or 0)
      if third then
        return struct.pack('>LLLLLLL', now, head + MORE, used, second, third, fourth or 0, fifth or 0)
      end
      return struct.pack('>LLLL', now, head, used, second)
    end
    cause = not ok and units ~= 'SLOWPATH' and units
  end
end

