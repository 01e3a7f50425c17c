-- Concurrency: permits that are held until they are released, or until their holder stops renewing them.
--
-- Rule:     A call passes if the permits held plus its cost are at most max. A permit runs out `ttl` after
--           it was taken or renewed. The verbs take, renew and release have the permit's id as their argument.
-- From lib: now, admit, expiry, write, headers.
-- Report:   the permits held, and when the last of them runs out.
-- Stored:   a sorted set. A permit is the member "<id>:<1, 2, ...>", scored by when it runs out. The
--           header, if there is one, is a member with the score 0.

local function decide(request, key, value, ttl)
  local MOST_MOVED, MOST_DROPPED = '200', '32' -- by one call, so that a large set can't hold Redis
  if value then
    return
  end
  local verb, present, ends = request.verb, string.format('%d', now), string.format('%d', now + ttl)

  -- Refill.
  local held, last = redis.call('ZCOUNT', key, '(' .. present, '+inf'), now
  if held > 0 then
    last = tonumber(redis.call('ZREVRANGE', key, '0', '0', 'WITHSCORES')[2])
  end
  local stepped = last > now + ttl

  -- Compare. A renewal extends permits that are still held, and never makes one.
  local units = admit(request, request.max - held)
  local names = {}
  for i = 1, (units > 0 or verb == 'renew' or verb == 'release') and request.cost or 0 do
    names[i] = string.format('%d:%d', request.arguments[1], i)
  end
  if verb == 'release' then
    held = math.max(held - redis.call('ZREM', key, unpack(names)), 0)
  elseif verb == 'renew' then
    units = tonumber(redis.call('ZSCORE', key, names[1]) or 0) > now and request.cost or 0
  else
    held = held + units
  end

  -- Store. ZADD goes first, because at maxmemory only a script's first write is refused.
  last = (units > 0 or stepped) and now + ttl or last
  if units > 0 or stepped and request.mayWrite and verb ~= 'release' then
    for i = 1, units do
      redis.call('ZADD', key, ends, names[i])
    end
    for _, name in ipairs(stepped and redis.call('ZRANGEBYSCORE', key, '(' .. ends, '+inf', 'LIMIT', '0', MOST_MOVED) or {}) do
      redis.call('ZADD', key, ends, name)
    end
    local over = redis.call('ZRANGEBYSCORE', key, '(0', present, 'LIMIT', '0', MOST_DROPPED)
    if over[1] then
      redis.call('ZREM', key, unpack(over))
    end
    write(request, key, nil, expiry(ttl))
  end
  return units, last, held, last
end

local storage = {}

function storage.read(_, key)
  return redis.call('ZRANGEBYSCORE', key, '0', '0')[1] or false
end

-- The new header goes in before the old one comes out, so that the key never vanishes while its slot migrates.
function storage.saveHeader(request, key, bytes, expires)
  local lapsed = request.header.lapsed
  if not lapsed then
    redis.call('ZADD', key, '0', bytes)
  end
  write(request, key, nil, expires)
  if request.value and (lapsed or request.value ~= bytes) then
    redis.call('ZREM', key, request.value)
  end
  return true
end

-- No refund can come for a permit, so nothing needs to stay behind.
function storage.reset(_, key)
  headers().delete(key)
end

return decide, storage
