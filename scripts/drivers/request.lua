-- Runs one request on one key, and adds its record to the output.
--
-- A record is units * 16 plus flags, and then the report's first two numbers. The flags:
--   1  fits    another call would fit
--   2  more    the report's other three numbers follow
--   4  marked  then come the end of the block, and the epoch
--   8  failed  the record is this number alone, and has a message in the list of failures

-- The driver's tables, with room for a lone call. They are made here so that a back end that keeps the
-- definitions between batches keeps them too.
local requests, output = {false}, {0, 0, 0, 0}

-- run admits up to `calls` calls. If fewer than `least` fit, that is a refusal, which starts any penalty.
-- With a least of 0 it only looks. It returns the output's new size.
local function run(request, key, value, calls, least, output, size)
  local FITS, MORE, MARKED, UNIT = 1, 2, 4, 16
  if value == nil and request.storage then
    value = request.storage.read(request, key)
  elseif value == nil then
    value = redis.call('GET', key)
  end
  request.value, request.calls, request.mayWrite, request.marks = value, calls, least > 0, false

  local decide = request.decide
  local units, expires, used, second, third, fourth, fifth = decide(request, key, value, request[1], request[2], request[3], request[4])
  if not units then
    value = marks().open(request, value)
    local blocked = request.marks.blocked > now
    request.calls = blocked and 0 or calls
    units, expires, used, second, third, fourth, fifth = decide(request, key, value, request[1], request[2], request[3], request[4])
    request.fit = blocked and 0 or request.fit
    if not units then
      error('DAMAGED', 0)
    end
  end

  local fit = request.fit
  if least > 0 and (request.marks or request.verb ~= 'take' or fit < least and request.penalty > 0) then
    marks().close(request, key, expires, fit < least and request.penalty or 0)
  end

  local head, flags = size + 1, fit * request.cost > units and FITS or 0
  output[size + 2], output[size + 3], size = used, second, size + 3
  if third then
    output[size + 1], output[size + 2], output[size + 3] = third, fourth or 0, fifth or 0
    size, flags = size + 3, flags + MORE
  end
  if request.marks then
    output[size + 1], output[size + 2] = request.marks.blocked, request.marks.epoch
    size, flags = size + 2, flags + MARKED
  end
  output[head] = units * UNIT + flags
  return size
end

-- fail adds the record of a request whose run raised an error, and returns the output's new size.
local function fail(request, key, cause, failures, output, size)
  local FAILED, SECOND = 8, 1000
  local message = type(cause) == 'table' and cause.err or tostring(cause)
  local damaged = string.find(message, 'DAMAGED') or string.find(message, 'WRONGTYPE')
  local ok, result
  if request.verb == 'reset' and (damaged or string.find(message, 'LATERFORMAT')) then
    if pcall(redis.call, 'DEL', key) then
      ok, result = pcall(run, request, key, nil, 0, 0, output, size)
    end
  elseif damaged then
    -- Let the key expire, so that limiting resumes.
    local left = redis.pcall('PTTL', key)
    if type(left) == 'number' and (left < 0 or left > SECOND) then
      redis.pcall('PEXPIRE', key, tostring(SECOND))
    end
    message = 'DAMAGED the key has the wrong type or a corrupt value, and expires within a second'
  elseif request.verb == 'take' and request.fit == 0 then
    -- A refusal stays a refusal when its penalty can't be written.
    ok, result = pcall(run, request, key, nil, 0, 0, output, size)
    ok = ok and request.fit == 0
  end
  if ok then
    return result
  end
  output[size + 1], failures[#failures + 1] = FAILED, message
  return size + 1
end

