-- Decides a batch of operations, in order. An operation charges all of its requests or none.
--
-- ARGV:   the keys, if they aren't declared in KEYS, and then the input. That is 1 if the batch is for
--         single.lua, how many of the first keys to read with one MGET, and a list of runs:
--           operations  how many alike operations the run holds. Each has the keys after the last one's
--           most        the calls to admit if they fit. Callers who ask for the same are one operation
--           least       the calls that must fit for nobody to be refused. With 0, nothing is written
--           parts       how many requests an operation has
--           arguments   how many arguments an operation has. The requests follow, and then all of those
--         A request is the place of its first key, its cost, and 1 if a limit follows, or 0 to keep the
--         last run's. A limit is max, four numbers, the penalty, the algorithm, the verb, and 1 if it
--         can refuse the other requests.
-- Reply:  the time, and run.lua's record for each request, 8 bytes for each number. Where operations
--         failed, it is a list of that and their messages.

local RUN, REQUEST, LIMIT = '>HLLBB', '>HLB', '>LLLLLLssB'
local failures
output[1], output.size = now, 1
local prefetch, at = struct.unpack('>H', input, 2)
-- If the MGET fails, each key is read by itself.
local values = prefetch > 0 and keys == KEYS and redis.pcall('MGET', unpack(keys, 1, prefetch)) or noValues

while at < #input do
  local operations, most, least, parts, arguments, from = struct.unpack(RUN, input, at)
  local request, argumentLists
  for i = 1, parts do
    -- Naming the fields at once spares the table from growing field by field.
    request = requests[i] or {0, 0, 0, 0, verb = 0, cost = 0, max = 0, calls = 0, mayWrite = 0, value = 0, header = false, fit = 0,
      agree = 0, decide = 0, storage = 0, binds = 0, penalty = 0, first = 0, least = 0, wanted = 0, offset = 0}
    local hasLimit, name
    request.first, request.cost, hasLimit, from = struct.unpack(REQUEST, input, from)
    if hasLimit == 1 then
      request.max, request[1], request[2], request[3], request[4], request.penalty, name, request.verb, request.binds, from =
        struct.unpack(LIMIT, input, from)
      local file = request[name] or {algorithm(name)}
      request[name], request.decide, request.storage = file, file[1], file[2]
    end
    request.calls, request.wanted = parts == 1 and most, most > 0 and most * request.cost
    requests[i], request.least, request.mayWrite = request, least, least > 0
  end
  if arguments > 0 then
    local layout = string.rep('>L', arguments)
    argumentLists = {false}
    for i = 1, operations do
      argumentLists[i], from = {struct.unpack(layout, input, from)}, from + 8 * arguments
    end
  end

  if parts > 1 then
    link(requests, parts, most, least, keys, values, output, argumentLists)
  end

  local offset, lastOffset = 0, (operations - 1) * parts
  while offset <= lastOffset do
    -- Redis 8.0 disowns a migrating slot's key only once the script has touched another slot.
    local to = parts > 1 and keys ~= KEYS and offset or lastOffset
    if parts > 1 and keys ~= KEYS then
      redis.pcall('PTTL', keys[requests[1].first + offset])
    end
    local ok = false
    request.offset = offset
    if not cause then
      ok, cause = pcall(run, request, keys, values, output, offset, to, parts, argumentLists)
    end
    if not ok then
      failures, to = failures or {''}, request.offset
      failures[#failures + 1], cause = recover(request, parts == 1, keys, output, cause), nil
      for i = 1, parts do
        requests[i].header = false
      end
    end
    offset = to + parts
  end
  at = from
end

local reply = struct.pack('>' .. string.rep('L', output.size), unpack(output, 1, output.size))
if not (failures and failures[2]) then
  return reply
end
-- A replica wrote nothing. Failing the whole script makes the client look for the new primary.
if string.find(table.concat(failures), "READONLY You can't", 1, true) then
  return redis.error_reply("READONLY You can't write against a read only replica.")
end
failures[1] = reply
return failures
