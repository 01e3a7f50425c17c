-- Decides a batch of operations, in order. An operation charges all of its requests or none.
--
-- ARGV:   the keys, if they aren't declared in KEYS, and then the input. That is a list of runs:
--           prefetch    how many keys, from the first, to read with one MGET now
--           operations  how many alike operations the run holds. Each has the keys after the last one's
--           most        the calls to admit if they fit. Callers who ask for the same are one operation
--           least       the calls that must fit for nobody to be refused
--           count       how many requests an operation has. They follow, and then the arguments
--           arguments   how many arguments the verb has
--         A request is the place of its first key, its cost, and 1 if its verb and limit follow. Without
--         them it has those of the run before.
-- Reply:  the time, and a record for each request, 8 bytes for each number. Where requests failed, it
--         is a list of that and their messages.

local RUN, REQUEST, LIMIT = '>HHLLBB', '>HLB', '>ssBLLLLLL'
local input, keys = ARGV[#ARGV], KEYS[1] and KEYS or ARGV
local time = redis.call('TIME')
now = time[1] * 1e6 + time[2]
output[1] = now

local size, at, values, failures = 1, 1, nil, nil

while at <= #input do
  local prefetch, operations, most, least, count, arguments
  prefetch, operations, most, least, count, arguments, at = struct.unpack(RUN, input, at)
  if prefetch > 0 and keys == KEYS then
    values = redis.pcall('MGET', unpack(keys, 1, prefetch)) -- if this fails, each key is read by itself
  end

  for i = 1, count do
    -- Naming every field at once spares the table from growing field by field.
    local request = requests[i] or {0, 0, 0, 0, verb = '', name = '', decide = false, storage = false, binds = 0,
      penalty = 0, max = 0, place = 0, cost = 0, calls = 0, mayWrite = false, fit = 0, value = false, marks = false}
    local hasLimit, name
    request.place, request.cost, hasLimit, at = struct.unpack(REQUEST, input, at)
    if hasLimit == 1 then
      request.verb, name, request.binds, request.penalty, request.max, request[1], request[2], request[3], request[4], at =
        struct.unpack(LIMIT, input, at)
      if name ~= request.name then
        request.name, request.decide, request.storage = name, algorithm(name)
      end
    end
    requests[i] = request
  end
  if arguments > 0 then
    local list = {struct.unpack(string.rep('>L', arguments), input, at)}
    at = list[arguments + 1]
    for i = 1, count do
      requests[i].arguments = list
    end
  end

  for offset = 0, (operations - 1) * count, count do
    -- Look at all but the first key, so that it is charged only for the calls that fit everywhere.
    local calls = most
    for i = 2, count do
      local request = requests[i]
      local place = request.place + offset
      if not pcall(run, request, keys[place], values and values[place], 0, 0, output, size) then
        request.value, calls = nil, 0
      elseif request.fit < calls and request.binds == 1 then
        calls = request.fit
      end
    end

    for i = 1, count do
      local request = requests[i]
      local place = request.place + offset
      local key, value = keys[place], values and values[place]
      if value ~= nil then
        values[place] = nil -- a later operation on this key must read it again
      end
      if i > 1 then
        value = request.value
      end
      local ok, result = pcall(run, request, key, value, calls, least > calls and calls + 1 or least, output, size)
      if not ok then
        failures, calls = failures or {''}, 0
        size = fail(request, key, result, failures, output, size)
      else
        size = result
        if request.fit < calls and request.binds == 1 then
          calls = request.fit
        end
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
