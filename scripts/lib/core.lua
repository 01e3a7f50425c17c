-- What the algorithms share. Times are microseconds since 1970, and whole numbers stay below 2^53.
--
-- An algorithm's file returns one function, which reads, decides and stores one key:
--
--   decide(request, key, value, the limit's four numbers) returns units, expires, report...
--
--   request  {verb, cost, max, arguments, mayWrite, header}. The verb is take, force, refund or one of
--            the algorithm's own. For block, unblock and reset, admit grants nothing
--   value    what is stored, without any header, or false. If it isn't the algorithm's, return nothing
--   units    how many it charged or gave back
--   expires  a time when nothing counts any more, and up to which the stored value relies on its TTL
--   report   two to five numbers for the Go file to explain, the first being the whole units in use
--
-- If the key isn't one short string, the file also returns {read, saveHeader, reset}, as header.lua describes.
-- decide calls admit before it writes, since admit may have the operation's other requests decided. Each
-- of those has its own copy of the file's locals.
--
-- Redis runs a script's whole text on every call, and each function that it makes takes time. So the
-- scripts have few functions, and make the rarely needed ones only when they are needed.

local now

-- headers returns the functions of header.lua, once that has been loaded. SLOWPATH makes single.lua hand
-- its request on to batch.lua, so it must be raised before anything is written.
local function headers()
  error('SLOWPATH', 0)
end

-- admit is the test for admission. Given the units that there is room for, it returns those to charge:
-- the cost of as many of the request's calls as fit. Where an operation has several limits, they agree on that.
local function admit(request, room)
  local calls, wanted, header = request.calls, request.wanted, request.header
  if calls and wanted and room >= wanted and not header then
    return wanted
  end
  local cost = request.cost
  local fit = (room < cost or header and header.blocked > now) and 0 or cost == 0 and 1 or (room - room % cost) / cost
  request.fit = fit
  calls = calls or request.agree(request, fit)
  return request.verb == 'force' and cost or cost * (fit < calls and fit or calls)
end

-- drain lowers a level of whole + fraction/per units by elapsed * rate / per, exactly, and stops at empty.
local function drain(whole, fraction, elapsed, rate, per)
  local product = elapsed * rate
  if product >= 2 ^ 53 then
    -- Long multiplication, 7 bits of the rate at a time: per is below 2^45, so each sum is exact.
    local rest, drained = elapsed % per, 0
    product = 0
    for shift = 35, 0, -7 do
      local sum = product * 128 + rest * (math.floor(rate / 2 ^ shift) % 128)
      product = sum % per
      drained = drained * 128 + (sum - product) / per
    end
    whole = whole - drained - (elapsed - rest) / per * rate
  end
  if product > 0 then
    local rest = product % per
    whole, fraction = whole - (product - rest) / per, fraction - rest
  end
  if fraction < 0 then
    whole, fraction = whole - 1, fraction + per
  end
  if whole < 0 then
    return 0, 0
  end
  return whole, fraction
end

-- expiry is when a key goes that is needed for life. The slack lets most writes leave the TTL alone.
local function expiry(life)
  local MINUTE = 60e6
  return now + life + (life < MINUTE and life or MINUTE)
end

-- write replaces a key's value, behind any header, and gives it a TTL. Given no value, it sets only the TTL.
local function write(request, key, value, expires)
  if request.header then
    value, expires = headers().inFront(request, value, expires)
  end
  -- Redis may hand a Lua number on as 1e+8, so integers go as text. It counts a TTL from a millisecond
  -- clock that it read before TIME, hence the 2.
  local millis = (expires - now) / 1000 + 2
  local ttl = string.format('%d', millis - millis % 1)
  if not value then
    redis.call('PEXPIRE', key, ttl)
  elseif value == '' then
    redis.call('DEL', key)
  elseif request.value then
    redis.call('SET', key, value, 'PX', ttl)
  elseif not redis.call('SET', key, value, 'PX', ttl, 'NX') then
    error('DAMAGED', 0) -- MGET shows a key of another type as missing
  end
end

