-- The sliding log and the sliding window. Both are a queue of entries, oldest first, each of the units
-- that stop counting at one time. A window has an entry for each slot, and a log for each microsecond.
--
-- Rule:     Units charged at t stop counting at t - t % step + hold. A call passes if the units that still
--           count plus its cost are at most max. The other two numbers are the widths of an entry's fields.
-- From lib: now, struct, admit, expiry, write, headers.
-- Report:   the units that count, when the last of them stops, when one more call will fit, and when
--           there will next be more room.
-- Stored:   tag       1 byte, 0xC1
--           oldest    7 bytes: when the first entry ends
--           newest    7 bytes: when the last entry ends
--           skew      7 bytes: how far the entries' clock is ahead of Redis's, after it stepped back
--           expires   7 bytes: the TTL lasts at least until then
--           capacity  4 bytes: the ring's size in entries
--           head      4 bytes: the first entry's place in the ring
--           count     4 bytes: entries, the last of which is in this summary alone
--           base      6 bytes: the running total before the first entry
--           used      6 bytes: the units of all entries
--           the ring: for each entry its end / step, and the running total of units, both wrapping round
--
-- An end takes the fewest bytes that hold hold / step + 1. A total takes 3 bytes in a log and 6 in a window.
-- Running totals let a binary search drop any number of expired entries, reading only a few.

local SUMMARY, TAG, SUMMARY_SIZE = '>BI7I7I7I7I4I4I4I6I6', 0xC1, 53
local LONG = 2 ^ 20 -- bytes. A longer ring never passes through Lua in one piece
local find, store, slowPath

-- The key that is being decided: its summary, the shape of its entries, and the piece that was read last.
local log = {key = 0, offset = 0, chunk = 0, chunkAt = 0, step = 0, endWidth = 0, width = 0, layout = 0, endWrap = 0, totalWrap = 0,
  oldest = 0, newest = 0, skew = 0, expires = 0, capacity = 0, head = 0, count = 0, base = 0, used = 0}

-- drop forgets the oldest units, which leaves entry `first`, ending at `ends`, in front.
local function drop(first, ends, units)
  if first > 1 then
    log.head, log.count = (log.head + first - 1) % log.capacity, log.count - first + 1
  end
  log.oldest, log.base, log.used = ends, (log.base + units) % log.totalWrap, log.used - units
end

local function decide(request, key, value, step, hold, endWidth, totalWidth)
  local MOST_ENTRIES, ZERO = 1.1e6, 48
  local log, tag = log, TAG
  if value and #value < SUMMARY_SIZE then
    return
  elseif value then
    tag, log.oldest, log.newest, log.skew, log.expires, log.capacity, log.head, log.count, log.base, log.used = struct.unpack(SUMMARY, value)
    if tag ~= TAG or log.count == 0 or log.count > log.capacity + 1 then
      return
    end
  end
  log.key, log.offset, log.chunk, log.chunkAt, log.step = key, request.header and request.header.size or 0, value, 0, step
  if log.endWidth ~= endWidth or log.width ~= endWidth + totalWidth then
    log.endWidth, log.width, log.endWrap, log.totalWrap = endWidth, endWidth + totalWidth, 256 ^ endWidth, 256 ^ totalWidth
    log.layout = '>I' .. string.char(ZERO + endWidth) .. 'I' .. string.char(ZERO + totalWidth) -- quicker than format
  end

  -- Refill. After a clock step, the entries' clock goes on from the start of the newest one's slot.
  local stepped = false
  if not value or log.newest <= now + log.skew then
    log.oldest, log.newest, log.skew, log.expires, log.capacity, log.head, log.count, log.base, log.used = 0, 0, 0, 0, 0, 0, 0, 0, 0
  elseif log.newest - hold > now + log.skew then
    headers().fence(request, log.newest - log.skew)
    stepped, log.skew = true, log.newest - hold - now
  elseif log.oldest <= now + log.skew then
    drop(find(now + log.skew, 0))
  end

  -- Compare.
  local units = admit(request, request.max - log.used)
  if request.verb == 'refund' or request.verb == 'force' then
    units = slowPath()[request.verb](request, units)
  end

  -- Store. Only a debt can make more than MOST_ENTRIES, and then the newest entry's units count for longer.
  local entry = nil
  if units > 0 and request.verb ~= 'refund' then
    local ends = now + log.skew - (now + log.skew) % step + hold
    if log.count == 0 then
      log.oldest, log.count = ends, 1
    elseif ends > log.newest and log.count < MOST_ENTRIES then
      entry = struct.pack(log.layout, log.newest / step % log.endWrap, (log.base + log.used) % log.totalWrap)
      log.count = log.count + 1
    end
    log.newest, log.used = ends, log.used + units
  end
  if units > 0 or stepped and request.mayWrite then
    store(request, entry)
  end

  if log.count == 0 then
    return units, now, 0, now
  end
  local excess, skew = log.used - request.max, log.skew
  local fits = excess + request.cost > 1 and select(2, find(0, excess + request.cost - 1)) or log.oldest
  local grows = excess > 0 and select(2, find(0, excess)) or log.oldest
  return units, log.expires, log.used, log.newest - skew, fits - skew, grows - skew
end

-- slice finds size bytes of the ring. It returns a string and where in it they start.
local function slice(place, size)
  local CHUNK_SIZE = 256
  local at = SUMMARY_SIZE + place * log.width
  if at < log.chunkAt or at + size > log.chunkAt + #log.chunk then
    local from = log.offset + at
    local to = from + (size > CHUNK_SIZE and size or CHUNK_SIZE) - 1
    log.chunk, log.chunkAt = redis.call('GETRANGE', log.key, string.format('%d', from), string.format('%d', to)), at
    if #log.chunk < size then
      error('DAMAGED', 0)
    end
  end
  return log.chunk, at - log.chunkAt + 1
end

-- readRing returns n entries from the i-th on, as they are stored.
local function readRing(i, n)
  local ring, place = '', n > 0 and (log.head + i - 1) % log.capacity
  while n > 0 do
    local run = n < log.capacity - place and n or log.capacity - place
    local chunk, at = slice(place, run * log.width)
    ring, place, n = ring .. string.sub(chunk, at, at + run * log.width - 1), 0, n - run
  end
  return ring
end

-- find returns the first entry that ends after time and brings the units past `units`, or else the
-- last: its index, its end, the units before it, and the units through it. It is quickest near the front.
function find(time, units)
  local log = log
  local low, high, ends, before, through = 0, log.count, log.newest, 0, log.used
  while high - low > 1 do
    local i = low == 0 and 1 or math.min(low * 2, math.floor((low + high) / 2))
    local slot, total = struct.unpack(log.layout, slice((log.head + i - 1) % log.capacity, log.width))
    local entryEnds = log.newest - (log.newest / log.step - slot) % log.endWrap * log.step
    local entryThrough = (total - log.base) % log.totalWrap
    if entryEnds > time and entryThrough > units then
      high, ends, through = i, entryEnds, entryThrough
    else
      low, before = i, entryThrough
    end
  end
  return high, ends, before, through
end

-- store writes the summary, and puts the entry that was the newest into the ring.
function store(request, entry)
  local log = log
  local inRing, life, ring = log.count - 1, log.newest - log.skew - now, nil
  if log.count == 0 then
    return write(request, log.key, '', now)
  elseif inRing == 0 and (log.expires == 0 or log.capacity > 8) then
    log.capacity, log.head, ring = 0, 0, ''
  elseif inRing > log.capacity or inRing * 2 + 8 < log.capacity then
    -- A ring of another size is written afresh, since Redis would double a string that SETRANGE outgrew.
    local capacity = inRing + (inRing - inRing % 8) / 8 + 4
    if inRing * log.width <= LONG then
      ring = readRing(1, entry and inRing - 1 or inRing) .. (entry or '') .. string.rep('\0', (capacity - inRing) * log.width)
      log.capacity, log.head = capacity, 0
    elseif inRing > log.capacity then
      slowPath().grow(capacity)
    end
  end
  local renew = ring or log.expires < now + life
  if renew then
    log.expires = expiry(life)
  end

  local summary = struct.pack(SUMMARY, TAG, log.oldest, log.newest, log.skew, log.expires, log.capacity, log.head, log.count, log.base, log.used)
  local front, at = log.chunkAt == 0 and log.chunk or '', entry and SUMMARY_SIZE + (log.head + inRing - 1) % log.capacity * log.width
  log.chunk = ''
  if ring then
    write(request, log.key, summary .. ring, log.expires)
    log.offset = request.header and request.header.size or 0
    return
  elseif entry and at <= #front then
    summary, entry = summary .. string.sub(front, SUMMARY_SIZE + 1, at) .. entry, nil -- one write in place of two
  end
  redis.call('SETRANGE', log.key, log.offset == 0 and '0' or string.format('%d', log.offset), summary)
  if entry then
    redis.call('SETRANGE', log.key, string.format('%d', log.offset + at), entry)
  end
  if renew then
    write(request, log.key, nil, log.expires)
  end
end

-- Slow path: a long ring that grows, debts, refunds, and a header in front of a long log.
function slowPath()
  local library = {}
  slowPath = function()
    return library
  end

  -- move copies the stored bytes from `from` up to `to` further along, starting at the end.
  local function move(from, to, by)
    local PIECE = 2 ^ 15
    for last = to - 1, from, -PIECE do
      local first = math.max(last - PIECE + 1, from)
      local piece = redis.call('GETRANGE', log.key, string.format('%d', first), string.format('%d', last))
      redis.call('SETRANGE', log.key, string.format('%d', first + by), piece)
    end
  end

  -- grow makes room in a long ring where it is. One that is too large stays so until it is short.
  function library.grow(capacity)
    local start, width, added = log.offset + SUMMARY_SIZE, log.width, capacity - log.capacity
    if log.head > 0 then
      move(start + log.head * width, start + log.capacity * width, added * width)
      log.head = log.head + added
    end
    log.capacity = capacity
  end

  function library.saveHeader(request, key, bytes, expires)
    local size = SUMMARY_SIZE + log.capacity * log.width
    if log.count == 0 then
      write(request, key, '', expires) -- whatever ring there is has expired
    elseif size > LONG then
      move(0, request.header.size == 0 and size or 0, #bytes)
      redis.call('SETRANGE', key, '0', bytes)
      write(request, key, nil, expires)
    end
    return log.count == 0 or size > LONG
  end

  -- force keeps the totals from wrapping past each other. A debt that deep hides the oldest units, so
  -- long as none of it is refunded.
  function library.force(request, units)
    if log.used + units > request.max then
      units = math.min(units, log.totalWrap / 4)
    end
    local excess = log.used + units - (log.totalWrap - 1)
    if excess > 0 then
      local first, ends = find(0, excess)
      drop(first, ends, excess)
      headers().fence(request, log.newest - log.skew)
    end
    return units
  end

  -- shifted returns the entries from first to last, with `by` added to their totals.
  local function shifted(first, last, by)
    local RUN = 500 -- entries that fit on Lua's stack
    local runs, wrap = {}, log.totalWrap
    for i = first, last, RUN do
      local n = math.min(RUN, last - i + 1)
      local layout = string.rep(log.layout, n)
      local fields = {struct.unpack(layout, readRing(i, n))}
      for total = 2, 2 * n, 2 do
        fields[total] = (fields[total] + by) % wrap
      end
      runs[#runs + 1] = struct.pack(layout, unpack(fields, 1, 2 * n))
    end
    return table.concat(runs)
  end

  -- writeRing overwrites the entries from the i-th on.
  local function writeRing(i, bytes)
    local place = #bytes > 0 and (log.head + i - 1) % log.capacity
    while #bytes > 0 do
      local untilEnd, at = (log.capacity - place) * log.width, log.offset + SUMMARY_SIZE + place * log.width
      redis.call('SETRANGE', log.key, string.format('%d', at), string.sub(bytes, 1, untilEnd))
      bytes = string.sub(bytes, untilEnd + 1)
      place, log.chunk = 0, ''
    end
  end

  -- refund takes units out of the entry that ends at `ends`. The totals on one side of it have to move:
  -- those after it down, or those before it up, whichever are fewer. Past `deepest`, it gives nothing.
  function library.refund(request)
    local most, ends, deepest = headers().refundable(request)
    local count = log.count
    local i, found, before, through = find(ends + log.skew - 1, 0)
    local units = math.min(most, through - before)
    if count == 0 or found ~= ends + log.skew or units == 0 or math.min(i - 1, count - i) > deepest then
      return 0
    end
    local gone = units == through - before
    if gone and count == 1 then
      log.count = 0
    elseif i * 2 <= count then
      local _, oldest = find(0, i == 1 and gone and through or -1)
      writeRing(gone and 2 or 1, shifted(1, i - 1, units))
      drop(gone and 2 or 1, oldest, units)
    else
      local _, newest = find(0, i == count and gone and before - 1 or log.used)
      writeRing(i, shifted(gone and i + 1 or i, count - 1, -units))
      log.count, log.used, log.newest = gone and count - 1 or count, log.used - units, newest
    end
    return units
  end

  return library
end

return decide, {
  read = function(_, key)
    local value = redis.call('GETRANGE', key, '0', '255') -- the header, the summary and the first entries
    return value ~= '' and value
  end,
  saveHeader = function(...)
    return slowPath().saveHeader(...)
  end,
}
