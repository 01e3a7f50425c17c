-- The fair share: one token bucket, the pool, whose rate its members share by weight.
--
-- Rule:     Each member has a level of its own beside the pool's. A call passes if it fits in the pool, and
--           the member's level is 0, or at most its weight times the pool's room. An eighth of the burst
--           doesn't count as room for this. So the busy members stop short of a full pool, and a newcomer
--           finds room. All levels drain alike for each unit of weight, which gives equal rates.
--           How far they have drained is the pool's virtual clock. It runs at the pool's rate times
--           room / level, which comes to the rate divided by the busy members' weights.
-- From lib: now, struct, admit, drain, expiry, write, headers.
-- Report:   the pool's whole, fraction and rate. Then the member's level, as 2^48 + its whole units less
--           the pool's, and its fraction of 2^48.
-- Stored:   a hash. The field "pool" is
--           tag       1 byte, 0xD1
--           at, whole, fraction, rate: 7, 6, 6 and 5 bytes, as a token bucket's
--           expires   7 bytes: the TTL lasts at least until then
--           born      7 bytes: when the pool was last empty. Members' levels from before then are 0
--           fenced    7 bytes: charges from before then are not refunded
--           clock     7 + 6 bytes: whole, and fraction of 2^48
--           sweepAt   7 bytes: when to look for idle members next. The rest is HSCAN's cursor
--           A member's field is a number made from its name. After any header, it holds
--           tag       1 byte, 0xD2
--           born      7 bytes: the pool's
--           clock     7 + 6 bytes: the pool's, when the level was written
--           level     6 + 6 bytes: whole, and fraction of 2^48
--           weight    2 bytes

local POOL, POOL_TAG, POOL_SIZE = '>BI7I6I6I5I7I7I7I7I6I7', 0xD1, 66
local MEMBER, MEMBER_TAG, MEMBER_SIZE = '>BI7I7I6I6I6H', 0xD2, 35
local ONE = 2 ^ 48
local sweep, keepAlive

-- levelOf drains a member's stored level to the pool's clock. It returns nothing for any other value.
local function levelOf(value, weight, born, clock, clockFraction)
  if #value ~= MEMBER_SIZE then
    return
  end
  local tag, thenBorn, thenClock, thenFraction, whole, fraction, thenWeight = struct.unpack(MEMBER, value)
  local level = whole + fraction / ONE - (weight or thenWeight) * (clock - thenClock + (clockFraction - thenFraction) / ONE)
  return tag == MEMBER_TAG and (thenBorn == born and level > 0 and level or 0) or nil
end

local function decide(request, key, value, rate, per, _, weight)
  local SECOND, CENTURY, MOST_UNITS, LAST_CLOCK = 1e6, 36525 * 86400e6, 2 ^ 47, 2 ^ 52
  local max, verb, pool, field = request.max, request.verb, request.pool, request.field
  local shared = max - (max - max % 8) / 8
  local tag, at, whole, fraction, storedRate, expires, born, fenced, clock, clockFraction, sweepAt = POOL_TAG, now, 0, 0, rate, 0, 0, 0, 0, 0, 0
  if pool and #pool > POOL_SIZE then
    tag, at, whole, fraction, storedRate, expires, born, fenced, clock, clockFraction, sweepAt = struct.unpack(POOL, pool)
  end
  if pool and #pool <= POOL_SIZE or tag ~= POOL_TAG or fraction >= per or storedRate == 0 then
    error('DAMAGED', 0)
  end

  -- Refill. The clock stands still while there is no room. Rates change as a token bucket's do.
  local drainRate = (storedRate > rate or verb ~= 'take') and storedRate or rate
  local before = whole < shared and whole + fraction / per or shared
  whole, fraction = drain(whole, fraction, now - at, drainRate, per)
  local after = whole + fraction / per
  if at > now then
    born, fenced, sweepAt = now, now + 1, now
  elseif after == 0 or clock > LAST_CLOCK then
    born, clock, clockFraction, drainRate = born < now and now or born + 1, 0, 0, after == 0 and rate or drainRate
    fenced = fenced < now and now or fenced
  elseif after < before then
    local advance = shared * math.log(before / after) - (before - after) + clockFraction / ONE
    advance = advance > 0 and advance or 0
    clock, clockFraction = clock + (advance - advance % 1), advance % 1 * ONE
  end
  local level = 0
  if value then
    level = levelOf(value, weight, born, clock, clockFraction)
    if not level then
      return
    end
  end

  -- Compare. Each unit that is admitted adds 1 to the member's level, and takes its weight from its bound.
  local slack = weight * (shared - whole) - math.ceil(weight * fraction / per + level)
  local share = slack >= 0 and (slack - slack % (weight + 1)) / (weight + 1) + request.cost or level == 0 and request.cost or 0
  local room = max - whole - (fraction > 0 and 1 or 0)
  local units = admit(request, share < room and share or room)
  if verb == 'refund' then
    -- The pool keeps no history, so only what can't have drained yet goes back.
    local most, chargedAt, standing = headers().refundable(request)
    local back, backFraction = drain(standing, 0, now - chargedAt, drainRate, per)
    if back >= most then
      back, backFraction = most, 0
    end
    if chargedAt >= fenced and back + backFraction > 0 then
      whole, fraction = drain(whole - back, fraction - backFraction, 0, 0, per)
      units, level = most, math.max(level - back - backFraction / per, 0)
    end
  elseif units > 0 then
    units = whole + units > MOST_UNITS and math.max(MOST_UNITS - whole, 0) or units
    whole, level, drainRate = whole + units, level + units < MOST_UNITS and level + units or MOST_UNITS, verb == 'take' and rate or drainRate
  end

  -- Store.
  request.member = value
  local levelWhole, levelFraction = level - level % 1, math.min(math.ceil(level % 1 * ONE), ONE - 1)
  if units > 0 or at > now and request.mayWrite then
    local life = math.min((whole * per + fraction) / drainRate, CENTURY)
    local cursor, renew = pool and string.sub(pool, POOL_SIZE + 1) or '0', expires < now + life or at > now
    expires = renew and expiry(math.max(life, math.min(per, SECOND))) or expires
    fenced = drainRate ~= storedRate and math.max(fenced, now) or fenced
    -- A new member brings the next sweep nearer, so that sweeps keep up with newcomers.
    sweepAt = not pool and now + SECOND or value and sweepAt or math.max(sweepAt - SECOND / 32, 0)
    local idle = nil
    if sweepAt <= now then
      idle, cursor, sweepAt = sweep(key, field, cursor, born, clock, clockFraction)
    end
    local member = struct.pack(MEMBER, MEMBER_TAG, born, clock, clockFraction, levelWhole, levelFraction, weight)
    redis.call('HSET', key, field, request.header and headers().inFront(request, member, now) or member, 'pool',
      struct.pack(POOL, POOL_TAG, now, whole, fraction, drainRate, expires, born, fenced, clock, clockFraction, sweepAt) .. cursor)
    request.member = member
    if idle and idle[1] then
      redis.call('HDEL', key, unpack(idle))
    end
    if renew then
      keepAlive(request, key, expires)
    end
  end
  return units, now, whole, fraction, drainRate, ONE + levelWhole - whole, levelFraction
end

-- keepAlive never shortens the TTL, which another member's block may need.
function keepAlive(request, key, expires)
  write(request, key, nil, math.max(expires, now + (redis.call('PTTL', key) - 1) * 1000))
end

-- sweep looks at some members, and returns the idle ones, the next cursor and the time of the next sweep.
-- That is at once while it finds many, but one script looks at a bounded number.
local sweptAt, swept
function sweep(key, field, cursor, born, clock, clockFraction)
  local SECOND, MOST_SWEPT, strip = 1e6, 2000, headers().strip
  if sweptAt ~= now then
    sweptAt, swept = now, 0
  elseif swept > MOST_SWEPT then
    return nil, cursor, now
  end
  local page, idle = redis.call('HSCAN', key, cursor, 'COUNT', '100'), {}
  local fields = page[2]
  for i = 1, math.min(#fields, MOST_SWEPT), 2 do
    local value, blocked = strip(fields[i + 1])
    if fields[i] ~= 'pool' and fields[i] ~= field and not blocked and (levelOf(value, nil, born, clock, clockFraction) or 0) == 0 then
      idle[#idle + 1] = fields[i]
    end
  end
  swept = swept + #fields / 2
  return idle, page[1], #idle * 8 > #fields and now or now + SECOND
end

local storage = {}

-- read leaves the pool's value and the member's field in the request. decide adds the member's value.
function storage.read(request, key, _, _, member)
  request.field = string.format('%d', member)
  local values = redis.call('HMGET', key, 'pool', request.field)
  request.pool = values[1]
  return values[2]
end

function storage.saveHeader(request, key, bytes, expires)
  local value = (request.header.lapsed and '' or bytes) .. (request.member or '')
  if value == '' then
    redis.call('HDEL', key, request.field)
  else
    redis.call('HSET', key, request.field, value)
    keepAlive(request, key, expires)
  end
  return true
end

-- A member's reset leaves its units in the pool. The pool's leaves a fence, unless the slot is migrating.
function storage.reset(request, key)
  if request.field ~= '0' then
    redis.call('HDEL', key, request.field)
    return
  end
  headers().delete(key)
  if request.pool and pcall(redis.call, 'HSET', key, 'pool', struct.pack(POOL, POOL_TAG, now, 0, 0, 1, 0, 0, now + 1, 0, 0, 0) .. '0') then
    write({}, key, nil, now)
  end
end

return decide, storage
