-- Reads the clock, and decides the usual batch of a replica that isn't busy: one operation that takes from
-- one key. Redis is given this before header.lua and run.lua, so that it needn't make their functions. Any
-- other batch, and a header, a penalty or a failure, goes on to batch.lua, which describes the input.

local input, keys = ARGV[#ARGV], KEYS[1] and KEYS or ARGV
local time = redis.call('TIME')
now = time[1] * 1e6 + time[2]

local cause -- of the one operation's failure

-- Only Redis gains by this. And after an error, miniredis would cut the functions off from header.lua.
if not struct.isEmulated and string.byte(input) == 1 then
  local MORE, UNIT, MOST_AT = 2, 16, 6
  local most, _, _, cost, _, max, a, b, c, d, penalty, name = struct.unpack('>LLI4LBLLLLLLs', input, MOST_AT)
  local request = {verb = 'take', cost = cost, max = max, calls = most, wanted = most * cost, mayWrite = true, value = false, fit = 0}
  local decide, storage = algorithm(name)
  local ok, value
  if storage then
    ok, value = pcall(storage.read, request, keys[1], a, b, c, d)
  else
    ok, value = pcall(redis.call, 'GET', keys[1])
  end
  if ok then
    request.value = value
    local ok, units, _, used, second, third, fourth, fifth = pcall(decide, request, keys[1], value, a, b, c, d)
    if not ok then
      cause = units ~= 'SLOWPATH' and units
    elseif units and (units > 0 or penalty == 0) then
      local head = units * UNIT + (third and MORE or 0)
      return struct.pack(third and '>LLLLLLL' or '>LLLL', now, head, used, second, third, fourth or 0, fifth or 0)
    end
  end
end

