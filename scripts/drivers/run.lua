-- run decides a request for each operation in a range, and adds a record of each to the output. An error
-- leaves request.offset at the operation that raised it.
--
-- A record is units * 16 plus flags, and then the report's first two numbers. The flags:
--   1  fits    another call would fit
--   2  more    the report's other three numbers follow
--   4  header  then come the end of the block, and the epoch
--   8  failed  the record is this number alone, and stands for the rest of its operation too
local function run(request, keys, values, output, from, to, step, argumentLists)
  local FITS, MORE, HAS_HEADER, UNIT = 1, 2, 4, 16
  local decide, storage, first, verb, wanted = request.decide, request.storage, request.first, request.verb, request.wanted
  local a, b, c, d = request[1], request[2], request[3], request[4]
  for place = first + from, first + to, step do
    local key, value = keys[place], values[place]
    request.offset = place - first
    if value ~= nil then
      values[place] = nil -- a later operation on this key must read it again
    elseif storage then
      value = storage.read(request, key, a, b, c, d)
    else
      value = redis.call('GET', key)
    end
    request.value = value
    if argumentLists then
      request.arguments = argumentLists[(place - first) / step + 1]
    end

    local units, expires, used, second, third, fourth, fifth = decide(request, key, value, a, b, c, d)
    if not units then
      units, expires, used, second, third, fourth, fifth = decide(request, key, headers().open(request, value), a, b, c, d)
      if not units then
        error('DAMAGED', 0)
      end
    end

    local size, head, header = output.size, third and units * UNIT + MORE or units * UNIT, request.header
    if units ~= wanted or header then
      local fit = units ~= wanted and request.fit -- admit may not have counted, if all were admitted
      if fit and fit > 0 and fit * request.cost > units then
        head = head + FITS
      end
      if header or verb ~= 'take' or request.penalty > 0 then
        local penalty = fit and fit < request.least and request.penalty or 0
        if request.mayWrite and (header and header.changed or penalty > 0 or verb == 'block' or verb == 'unblock' or verb == 'reset') then
          headers().close(request, key, expires, penalty)
          header = request.header
        end
        head = head + (header and HAS_HEADER or 0)
      end
    end
    output[size + 1], output[size + 2], output[size + 3] = head, used, second
    if third then
      output[size + 4], output[size + 5], output[size + 6], size = third, fourth or 0, fifth or 0, size + 3
    end
    if header then
      output[size + 4], output[size + 5], request.header, size = header.blocked, header.epoch, false, size + 2
    end
    output.size = size + 3
  end
end

-- link makes the last of an operation's requests stand for them all. Between its compare and its store, each
-- has the one before it decided. So all are compared before any is stored, and they agree on the calls that
-- fit everywhere.
local function link(requests, parts, most, least, keys, values, output, argumentLists)
  local last, depth, agreed = requests[parts], 0, 0
  local function agree(request, fit)
    if request == last then
      depth, agreed = parts, most
    end
    if fit < agreed and request.binds == 1 then
      agreed = fit
    end
    if depth > 1 then
      local offset = request.offset
      depth = depth - 1
      run(requests[depth], keys, values, output, offset, offset, parts, argumentLists)
    end
    request.least = least > agreed and agreed + 1 or least -- only those that refuse first start their penalties
    return agreed
  end
  for i = 1, parts do
    requests[i].agree = agree
  end
end

-- recover deals with a request that raised an error. It returns the message, unless a look could answer.
local function recover(request, alone, keys, output, cause)
  local FAILED, SECOND = 8, 1000
  local message, offset, size = type(cause) == 'table' and cause.err or tostring(cause), request.offset, output.size
  local key, damaged = keys[request.first + offset], string.find(message, 'DAMAGED') or string.find(message, 'WRONGTYPE')
  local cleared = request.verb == 'reset' and (damaged or string.find(message, 'LATERFORMAT')) and pcall(redis.call, 'DEL', key)
  if cleared or alone and request.verb == 'take' and not damaged then
    -- A refusal stays a refusal when its penalty can't be written.
    local calls, wanted, mayWrite = request.calls, request.wanted, request.mayWrite
    request.calls, request.wanted, request.mayWrite, request.header = 0, false, false, false
    local answered = pcall(run, request, keys, {}, output, offset, offset, 1) and (cleared or request.fit == 0)
    request.calls, request.wanted, request.mayWrite = calls, wanted, mayWrite
    if answered then
      return
    end
  elseif damaged then
    -- Let the key expire, so that limiting resumes. The requests of a failed operation come again, alone.
    local left = alone and redis.pcall('PTTL', key)
    if type(left) == 'number' and (left < 0 or left > SECOND) then
      redis.pcall('PEXPIRE', key, tostring(SECOND))
    end
    message = 'DAMAGED the key has the wrong type or a corrupt value, and expires within a second'
  end
  output[size + 1], output.size = FAILED, size + 1
  return message
end

-- A back end that keeps the definitions between batches keeps these too.
local requests, noValues, output = {false}, {}, {nil, nil, nil, nil, nil, nil, nil, nil, size = 0}

