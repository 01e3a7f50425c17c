-- The driver's slow path: headers, failures, several limits at once, and every verb but take. batch.lua
-- describes the input and the records. general returns a function that decides operations of a run.

-- A back end that keeps the definitions between batches keeps these too.
local output, slowPath = {0, 0, 0, 0}, nil

local function general()
  local RUN, REQUEST, LIMIT = '>I4HHLLBB', '>HLI4', '>sLLLLLLsB'
  local FITS, MORE, HAS_HEADER, FAILED, UNIT = 1, 2, 4, 8, 16
  local requests = {}

  -- run admits up to `calls` calls on one key, and adds the record. If fewer than `least` fit, that is a
  -- refusal, which starts any penalty. With a least of 0 it only looks. It returns the output's new size,
  -- and adds no record if it is given none.
  local function run(request, key, value, calls, least, size)
    local decide, a, b, c, d = request.decide, request[1], request[2], request[3], request[4]
    if value == nil and request.storage then
      value = request.storage.read(request, key, a, b, c, d)
    elseif value == nil then
      value = redis.call('GET', key)
    end
    request.value, request.calls, request.mayWrite, request.header = value, calls, least > 0, false

    local units, expires, used, second, third, fourth, fifth = decide(request, key, value, a, b, c, d)
    if not units then
      value = headers().open(request, value)
      local blocked = request.header.blocked > now
      request.calls = blocked and 0 or calls
      units, expires, used, second, third, fourth, fifth = decide(request, key, value, a, b, c, d)
      request.fit = blocked and 0 or request.fit
      if not units then
        error('DAMAGED', 0)
      end
    end
    local fit, verb = request.fit, request.verb
    if not size then
      return
    elseif least > 0 and (request.header or verb == 'block' or verb == 'reset' or fit < least and request.penalty > 0) then
      headers().close(request, key, expires, fit < least and request.penalty or 0)
    end

    local head, flags = size + 1, fit * request.cost > units and FITS or 0
    output[size + 2], output[size + 3], size = used, second, size + 3
    if third then
      output[size + 1], output[size + 2], output[size + 3] = third, fourth or 0, fifth or 0
      size, flags = size + 3, flags + MORE
    end
    if request.header then
      output[size + 1], output[size + 2] = request.header.blocked, request.header.epoch
      size, flags = size + 2, flags + HAS_HEADER
    end
    output[head] = units * UNIT + flags
    return size
  end

  -- fail adds the record of a request that raised an error, and returns the output's new size.
  local function fail(request, key, cause, size, failures)
    local SECOND = 1000
    local message = type(cause) == 'table' and cause.err or tostring(cause)
    local damaged = string.find(message, 'DAMAGED') or string.find(message, 'WRONGTYPE')
    local ok, result
    if request.verb == 'reset' and (damaged or string.find(message, 'LATERFORMAT')) then
      if pcall(redis.call, 'DEL', key) then
        ok, result = pcall(run, request, key, nil, 0, 0, size)
      end
    elseif damaged then
      -- Let the key expire, so that limiting resumes.
      local left = redis.pcall('PTTL', key)
      if type(left) == 'number' and (left < 0 or left > SECOND) then
        redis.pcall('PEXPIRE', key, tostring(SECOND))
      end
      message = 'DAMAGED the key has the wrong type or a corrupt value, and expires within a second'
    elseif request.verb == 'take' then
      -- A refusal stays a refusal when its penalty can't be written.
      ok, result = pcall(run, request, key, nil, 0, 0, size)
      ok = ok and request.fit == 0
    end
    if ok then
      return result
    end
    output[size + 1], failures[#failures + 1] = FAILED, message
    return size + 1
  end

  -- Given `only`, it decides just that operation of a plain run: afresh, or as having failed for a cause.
  return function(input, at, keys, undeclared, values, size, failures, only, cause)
    local _, _, operations, most, least, count, arguments, from = struct.unpack(RUN, input, at)
    count = count == 0 and 1 or count
    for i = 1, count do
      -- Naming every field at once spares the table from growing field by field.
      local request = requests[i] or {0, 0, 0, 0, verb = 0, cost = 0, max = 0, calls = 0, mayWrite = 0, value = 0, header = 0, fit = 0,
        name = 0, decide = 0, storage = 0, binds = 0, penalty = 0, place = 0, limitAt = 0, input = 0}
      local limitAt, name
      request.place, request.cost, limitAt, from = struct.unpack(REQUEST, input, from)
      if limitAt ~= request.limitAt or input ~= request.input then
        name, request.penalty, request.max, request[1], request[2], request[3], request[4], request.verb, request.binds =
          struct.unpack(LIMIT, input, limitAt)
        request.input, request.limitAt = input, limitAt
        if name ~= request.name then
          request.name, request.decide, request.storage = name, algorithm(name)
        end
      end
      requests[i] = request
    end
    local list = arguments > 0 and {struct.unpack(string.rep('>L', arguments), input, from)}
    for i = 1, list and count or 0 do
      requests[i].arguments = list
    end
    if cause then
      return fail(requests[1], keys[requests[1].place + only], cause, size, failures)
    end

    for offset = only or 0, only or (operations - 1) * count, count do
      -- Redis 8.0 disowns a migrating slot's key only once the script has touched another slot.
      if count > 1 and undeclared then
        redis.pcall('PTTL', keys[requests[1].place + offset])
      end
      -- Look at all but the first key, so that it is charged only for the calls that fit everywhere.
      local calls = most
      for i = 2, count do
        local request = requests[i]
        local place = request.place + offset
        if not pcall(run, request, keys[place], values[place], 0, 0) then
          request.value, calls = nil, 0
        elseif request.fit < calls and request.binds == 1 then
          calls = request.fit
        end
      end

      for i = 1, count do
        local request = requests[i]
        local place = request.place + offset
        local key, value = keys[place], values[place]
        if value ~= nil then
          values[place] = nil
        end
        if i > 1 then
          value = request.value
        end
        local ok, result = pcall(run, request, key, value, calls, least > calls and calls + 1 or least, size)
        if not ok then
          size, calls = fail(request, key, result, size, failures), 0
        else
          size = result
          calls = request.fit < calls and request.binds == 1 and request.fit or calls
        end
      end
    end
    return size
  end
end

