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
  -- A window that opens now closes at `ends`. One that closes after `latest` shows a clock step.
  local MOST_UNITS, ends, latest, inSeconds = 2 ^ 52, finish, nextFinish, true
  if window > 0 and start == 0 then
    ends = now - now % window + window
    latest, inSeconds = ends + window, window % 1e6 == 0
  elseif window > 0 then
    ends, latest, inSeconds = now + window, now + window, false
  elseif now < start or now >= finish then
    error('WRONGPERIOD', 0)
  end

  -- Refill. The usual value is short enough to be read as one number.
  local count, isOpen, stepped = 0, false, false
  if value then
    local number, storedCount, storedEnds = inSeconds and #value <= 15 and tonumber(value)
    if number and number >= 1e10 and number % 1 == 0 and number < 1e15 then
      storedEnds = number % 1e10
      storedCount, storedEnds = (number - storedEnds) / 1e10, storedEnds * 1e6
    else
      local digits = inSeconds and 10 or 16
      storedCount, storedEnds = tonumber(string.sub(value, 1, -digits - 1)), tonumber(string.sub(value, -digits))
      if not (storedCount and storedEnds and storedCount >= 0 and storedCount <= MOST_UNITS and storedCount % 1 + storedEnds % 1 == 0) then
        return
      end
      storedEnds = inSeconds and storedEnds * 1e6 or storedEnds
    end
    if storedEnds > latest then
      -- The count stands for a whole window at least, so it can't end sooner than it would have.
      count, ends, isOpen, stepped = storedCount, latest, true, true
      headers().fence(request, storedEnds)
    elseif storedEnds > now then
      count, ends, isOpen = storedCount, storedEnds, true
    end
  end

  -- Compare.
  local units = admit(request, request.max - count)
  if units > 0 and count > 0 and count + units < (inSeconds and 9e8 or 900) and not request.header then
    -- Store, in the cheapest way. INCRBY has 63 bits, and would go wrong on a count of 0 or behind a header.
    local one = inSeconds and '10000000000' or '10000000000000000'
    redis.call('INCRBY', key, units == 1 and one or string.format('%d%s', units, string.sub(one, 2)))
    return units, ends, count + units, ends
  elseif request.verb == 'refund' then
    local most, chargedEnds = headers().refundable(request)
    units = chargedEnds == ends and math.min(most, count) or 0
    count = count - units
  elseif units > 0 then
    units = count + units > MOST_UNITS and MOST_UNITS - count or units
    count = count + units
  end

  -- Store.
  if units > 0 or stepped and request.mayWrite then
    write(request, key, string.format(inSeconds and '%d%010d' or '%d%016d', count, inSeconds and ends / 1e6 or ends), expiry(ends - now))
  end
  return units, (isOpen or count > 0) and ends or now, count, ends
end

return decide
