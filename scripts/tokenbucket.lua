-- The token bucket, and the leaky bucket, which counts the same way.
--
-- Rule:     What a key has used is a level, which drains by `rate` units in every `per`. A call passes if
--           the level plus its cost is at most max. The level is whole + fraction/per units, so nothing
--           is rounded and no rate drifts.
-- From lib: now, struct, admit, drain, expiry, write, headers.
-- Report:   whole and fraction. After a refund, a booking or a change of rate, also the rate in force and
--           all the units given back.
-- Stored:   tag       1 byte, 0xB1
--           at        7 bytes: the time of the level
--           whole     6 bytes
--           fraction  6 bytes
--           rate      5 bytes
--           spare     3 bytes: at least this many ms of TTL are left once the bucket is empty
--           A bucket that has had a refund, a booking or another rate goes on with its history:
--           given     7 + 6 bytes: all the units given back, whole (modulo 2^52) and fraction
--           booked    7 bytes: some units were charged for use as late as this
--           peak      5 bytes: the fastest of its earlier rates
--           changed   7 bytes: when the rate last changed

local slowPath

-- A correction sets keepsRate, since the limit that it was given may be out of date.
local function decide(request, key, value, limitRate, per, keepsRate)
  local LEVEL, TAG, SIZE, SIZE_WITH_HISTORY = '>BI7I6I6I5I3', 0xB1, 28, 60

  -- Refill. A faster rate applies at once. A slower one waits for its first charge, so that the TTL holds.
  local size, tag, at, whole, fraction, storedRate, spare = value and #value or SIZE
  if not value then
    tag, at, whole, fraction, storedRate, spare = TAG, now, 0, 0, limitRate, 0
  elseif size == SIZE or size == SIZE_WITH_HISTORY then
    tag, at, whole, fraction, storedRate, spare = struct.unpack(LEVEL, value)
  end
  if tag ~= TAG or fraction >= per or storedRate == 0 then
    return
  end
  local expires = at + (whole * per + fraction) / storedRate + spare * 1000
  local rate = (storedRate > limitRate or keepsRate == 1) and storedRate or limitRate
  whole, fraction = drain(whole, fraction, now - at, rate, per)

  -- Compare.
  local units = admit(request, request.max - whole - (fraction > 0 and 1 or 0))
  local history, given, givenFraction
  if request.verb ~= 'take' or storedRate ~= limitRate or at > now then
    units, whole, fraction, rate, history, given, givenFraction =
      slowPath(request, value, units, whole, fraction, at, expires, storedRate, rate, limitRate, per, keepsRate)
  elseif size == SIZE then
    whole = whole + units
  else
    whole, given, givenFraction = whole + units, struct.unpack('>I7I6', value, SIZE + 1)
  end

  -- Store. Overwriting the level in place, while the TTL is long enough, is Redis's cheapest write.
  if units > 0 or at > now and request.mayWrite then
    local life, header = (whole * per + fraction) / rate, request.header
    spare = (expires - now - life) / 1000
    if value and spare >= 0 and spare < 2 ^ 24 and not (header and header.changed or history and size == SIZE) then
      local level = struct.pack(LEVEL, TAG, now, whole, fraction, rate, spare)
      redis.call('SETRANGE', key, header and header.rest or '0', history and level .. history or level)
    else
      -- A bucket that empties in an instant stays a little longer, because making keys is Redis's dearest work.
      local SHORTEST_LIFE, CENTURY = 500e3, 36525 * 86400e6
      local shortest = per < SHORTEST_LIFE and per or SHORTEST_LIFE
      life = life < CENTURY and life or CENTURY
      expires = expiry(life > shortest and life or shortest)
      local level = struct.pack(LEVEL, TAG, now, whole, fraction, rate, (expires - now - life) / 1000)
      history = history or size > SIZE and string.sub(value, SIZE + 1)
      write(request, key, history and level .. history or level, expires)
    end
  end
  return units, expires, whole, fraction, (history or size > SIZE or rate ~= limitRate) and rate, given, givenFraction
end

-- Slow path: debts, bookings, leases, refunds, changes of rate and clock steps. It returns the units, the
-- new level and rate, the history to store if there is one, and all the units given back.
function slowPath(request, value, units, whole, fraction, at, expires, storedRate, rate, limitRate, per, keepsRate)
  local LEVEL_SIZE, HISTORY, CENTURY, MOST_UNITS, GIVEN_WRAP = 28, '>I7I6I7I5I7', 36525 * 86400e6, 2 ^ 48 - 1, 2 ^ 52
  local verb, max = request.verb, request.max
  local given, givenFraction, booked, peak, changed = 0, 0, 0, 0, 0
  local hasHistory = value and #value > LEVEL_SIZE
  if hasHistory then
    given, givenFraction, booked, peak, changed = struct.unpack(HISTORY, value, LEVEL_SIZE + 1)
  end
  if at > now then
    booked, changed = math.max(booked - (at - now), 0), 0
    headers().fence(request, expires)
  end
  if whole + fraction == 0 then
    rate = limitRate -- an empty bucket is a new one
  end
  local chargeRate = keepsRate == 1 and rate or limitRate

  -- A refund can come, and need the history, for as long as the slower of two rates takes to drain a level.
  local function emptyAt(level, a, b)
    local life = level / (a < b and a or b)
    return now + (life < CENTURY and math.ceil(life) or CENTURY)
  end

  if verb == 'force' then
    -- A debt stops growing at what drains in a century.
    local left, leftFraction = drain(MOST_UNITS, 0, CENTURY, chargeRate, per)
    units = math.max(math.min(units, math.max(MOST_UNITS - left - (leftFraction > 0 and 1 or 0), max) - whole), 0)

  elseif verb == 'book' then
    -- Charge now for use later, if the level with the charge drains to `ceiling` within `horizon`.
    local horizon, ceiling = unpack(request.arguments)
    local left, leftFraction = drain(whole + request.cost, fraction, horizon, limitRate, per)
    units = admit(request, math.min(request.cost + math.min(ceiling, max) - left - (leftFraction > 0 and 1 or 0), MOST_UNITS - whole))
    local overflow = (whole + units - max) * per + fraction
    if units > 0 and overflow > 0 then
      booked, hasHistory = math.max(booked, now + math.ceil(overflow / limitRate)), true
    end

  elseif verb == 'lease' and units > 0 then
    -- Charge for use at any time within `term`. The bucket is first filled with what drains in that
    -- time, so that the units count as if they were all used at its very end.
    local term = request.arguments[1]
    local left, leftFraction = drain(max, 0, term, limitRate, per)
    local padding = max - left + (leftFraction > 0 and 0 or 1)
    units = admit(request, max - padding)
    if units > 0 and whole < padding then
      whole, fraction = padding, 0
    end
    if units > 0 then
      booked, hasHistory = math.max(booked, now + term), true
    end

  elseif verb == 'refund' then
    -- What still counts of a charge is max(its standing units, the level it left - all given back since),
    -- less all drained since. The first term alone starves a busy bucket, and the second an unlucky call.
    -- With no time elapsed, drain only carries the fraction and stops at empty.
    local most, chargedAt, thenWhole, thenFraction, thenRate, thenGiven, thenGivenFraction, standing, returned, latestOnly =
      headers().refundable(request)
    local elapsed, fastest = now - chargedAt, math.max(thenRate, rate, chargedAt < changed and peak or 0)
    local since, sinceFraction = drain(given + GIVEN_WRAP - thenGiven, givenFraction - thenGivenFraction, 0, 0, per)
    local back, backFraction = drain(thenWhole - since % GIVEN_WRAP, thenFraction - sinceFraction, 0, 0, per)

    -- Later calls were given their times by this charge. If it were taken from under them, a new call
    -- would be given one of those times too.
    if latestOnly == 1 or booked > now then
      local alone, aloneFraction = drain(latestOnly == 1 and thenWhole - returned or back, latestOnly == 1 and thenFraction or backFraction,
        elapsed, fastest, per)
      most = (whole > alone or whole == alone and fraction > aloneFraction) and 0 or most
    end

    if back < standing then
      back, backFraction = standing, 0
    end
    back, backFraction = drain(back, backFraction, elapsed, fastest, per)
    if back >= most then
      back, backFraction = most, 0
    end
    if back > whole or back == whole and backFraction > fraction then
      back, backFraction = whole, fraction
    end
    if back + backFraction > 0 then
      headers().keep(request, emptyAt(whole * per + fraction, rate, storedRate), expires)
      whole, fraction = drain(whole - back, fraction - backFraction, 0, 0, per)
      local sum = givenFraction + backFraction
      given, givenFraction = (given + back + (sum < per and 0 or 1)) % GIVEN_WRAP, sum % per
      units, hasHistory = most, true
    end
  end

  if units > 0 and verb ~= 'refund' then
    whole, rate = whole + units, chargeRate
  end
  if value and rate ~= storedRate and (units > 0 or at > now) then
    headers().keep(request, emptyAt(whole * per + fraction, rate, storedRate), 0)
    peak, changed, hasHistory = math.max(peak, storedRate), now, true
  end
  local history = hasHistory and struct.pack(HISTORY, given, givenFraction, booked, peak, changed)
  return units, whole, fraction, rate, history, given, givenFraction
end

return decide
