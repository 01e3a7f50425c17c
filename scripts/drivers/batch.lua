-- Decides a batch of operations, in order. An operation charges all of its requests or none.
--
-- ARGV:   the keys, if they aren't declared in KEYS, and then the input. That is a list of runs:
--           next        where the next run starts, or 0
--           prefetch    how many keys, from the first, to read with one MGET now
--           operations  how many alike operations the run holds. Each has the keys after the last one's
--           most        the calls to admit if they fit. Callers who ask for the same are one operation
--           least       the calls that must fit for nobody to be refused
--           count       how many requests an operation has, or 0 for a plain one: one request to take
--           arguments   how many arguments the verb has. The requests follow, and then the arguments
--         A request is the place of its first key, its cost, and where its limit is. That holds the
--         algorithm, penalty, max, four numbers, verb, and 1 if it can refuse the other requests.
-- Reply:  the time, and a record for each request, 8 bytes for each number. Where requests failed, it
--         is a list of that and their messages.
--
-- A record is units * 16 plus flags, and then the report's first two numbers. The flags:
--   1  fits    another call would fit
--   2  more    the report's other three numbers follow
--   4  header  then come the end of the block, and the epoch
--   8  failed  the record is this number alone, and has a message in the list

local PLAIN_RUN, PLAIN_LIMIT = '>I4HHLLBBHLI4', '>sLLLLLL'
local size, next, values, failures = 1, #input > 0 and 1 or 0, nil, nil
local request, lastLimitAt, lastName, decide, storage, penalty, a, b, c, d
output[1] = now

if cause then
  next, failures, slowPath = 0, {''}, slowPath or general()
  size = slowPath(input, 1, keys, keys ~= KEYS, {}, size, failures, 0, cause)
end

while next > 0 do
  local at, prefetch, operations, most, least, count, _, first, cost, limitAt = next
  next, prefetch, operations, most, least, count, _, first, cost, limitAt = struct.unpack(PLAIN_RUN, input, at)
  if prefetch > 0 and keys == KEYS then
    values = redis.pcall('MGET', unpack(keys, 1, prefetch)) -- if this fails, each key is read by itself
  end

  if count > 0 then
    values, failures, slowPath = values or {}, failures or {''}, slowPath or general()
    size = slowPath(input, at, keys, keys ~= KEYS, values, size, failures)
  else
    -- Fast path. Headers, penalties and failures leave it for the slow one.
    request = request or {verb = 'take', cost = 0, max = 0, calls = 0, mayWrite = false, value = false, fit = 0, plain = true}
    if limitAt ~= lastLimitAt then
      local name
      name, penalty, request.max, a, b, c, d = struct.unpack(PLAIN_LIMIT, input, limitAt)
      if name ~= lastName then
        decide, storage = algorithm(name)
      end
      lastLimitAt, lastName = limitAt, name
    end
    request.cost, request.calls, request.mayWrite = cost, most, least > 0

    for place = first, first + operations - 1 do
      local key, value, ok = keys[place], values and values[place], true
      if value ~= nil then
        values[place] = nil -- a later operation on this key must read it again
      elseif storage then
        ok, value = pcall(storage.read, request, key, a, b, c, d)
      else
        ok, value = pcall(redis.call, 'GET', key)
      end
      local units, expires, used, second, third, fourth, fifth = value
      if ok then
        request.value = value
        ok, units, expires, used, second, third, fourth, fifth = pcall(decide, request, key, value, a, b, c, d)
      end

      if not ok or not units or units == 0 and penalty > 0 then
        values, failures, slowPath = values or {}, failures or {''}, slowPath or general()
        if ok and not units and not storage then
          values[place] = value -- it has a header, and nothing has been written
        end
        size = slowPath(input, at, keys, keys ~= KEYS, values, size, failures, place - first, not ok and units ~= 'SLOWPATH' and units)
      elseif third then
        output[size + 1], output[size + 2], output[size + 3] = units * UNIT + MORE + (request.fit * cost > units and FITS or 0), used, second
        output[size + 4], output[size + 5], output[size + 6], size = third, fourth or 0, fifth or 0, size + 6
      else
        output[size + 1], output[size + 2], output[size + 3] = units * UNIT + (request.fit * cost > units and FITS or 0), used, second
        size = size + 3
      end
    end
  end
end

local reply = struct.pack(string.rep('>L', size), unpack(output, 1, size))
if not (failures and failures[2]) then
  return reply
end
-- A replica wrote nothing. Failing the whole script makes the client look for the new primary.
if string.find(table.concat(failures), "READONLY You can't", 1, true) then
  return redis.error_reply("READONLY You can't write against a read only replica.")
end
failures[1] = reply
return failures
