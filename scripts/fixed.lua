-- The fixed window, and the quota, which is one with calendar periods.
--
-- Rule:     A call passes if the window's count plus its cost is at most max. A window's numbers are its
--           length, and 1 if it opens at a key's first call. A quota's are 0, the start and the end of
--           the period that Go expects, and the end of the one after.
-- From lib: now, admit, expiry, write, headers.
-- Report:   the count, and the window's end.
-- Stored:   the count and then the window's end, as one decimal number, which Redis keeps in 8 bytes and
--           INCRBY can charge. The end is 10 digits of seconds where every window ends on a whole
--           second, and otherwise 16 digits of microseconds.

local function decide(request, key, value, window, start, finish, nextFinish)
  local MOST_UNITS, fromFirst = 2 ^ 52, start == 1

  -- A window that opens now closes at `ends`. One that closes after `latest` shows a clock step.
  local ends, latest, tick = finish, nextFinish, 1e6
  if window == 0 and (now < start or now >= finish) then
    error('WRONGPERIOD', 0)
  elseif window > 0 and fromFirst then
    ends, latest, tick = now + window, now + window, 1
  elseif window > 0 then
    ends = now - now % window + window
    latest, tick = ends + window, window % 1e6 == 0 and 1e6 or 1
  end

  -- Refill.
  local count, isOpen, stepped = 0, false, false
  if value then
    -- The usual value is short enough to be read as one number.
    local number, storedCount, storedEnds = tick == 1e6 and #value <= 15 and tonumber(value)
    if number and number >= 1e10 then
      storedEnds = number % 1e10
      storedCount = (number - storedEnds) / 1e10
    else
      local digits = tick == 1e6 and 10 or 16
      storedCount, storedEnds = tonumber(string.sub(value, 1, -digits - 1)), tonumber(string.sub(value, -digits))
      storedCount = storedCount and storedEnds and storedCount >= 0 and storedCount % 1 == 0 and storedCount
    end
    if not storedCount or storedCount > MOST_UNITS or storedEnds % 1 ~= 0 then
      return
    elseif storedEnds * tick > latest then
      -- The count stands for a whole window at least, so it can't end sooner than it would have.
      count, ends, isOpen, stepped = storedCount, latest, true, true
      headers().fence(request, storedEnds * tick)
    elseif storedEnds * tick > now then
      count, ends, isOpen = storedCount, storedEnds * tick, true
    end
  end

  -- Compare.
  local units, before = admit(request, request.max - count), count
  if request.verb == 'refund' then
    local most, chargedEnds = headers().refundable(request)
    units = chargedEnds == ends and math.min(most, count) or 0
    count = count - units
  elseif units > 0 then
    units = count + units > MOST_UNITS and MOST_UNITS - count or units
    count = count + units
  end

  -- Store. INCRBY has 63 bits, and would go wrong on a count of 0 or behind a header.
  if count > before and before > 0 and count < (tick == 1e6 and 9e8 or 900) and not request.header then
    local one = tick == 1e6 and '10000000000' or '10000000000000000'
    redis.call('INCRBY', key, units == 1 and one or string.format('%d%s', units, string.sub(one, 2)))
  elseif units > 0 or stepped and request.mayWrite then
    write(request, key, string.format(tick == 1e6 and '%d%010d' or '%d%016d', count, ends / tick), expiry(ends - now))
  end
  return units, (isOpen or count > 0) and ends or now, count, ends
end

return decide
