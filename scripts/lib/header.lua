-- A header says that a key is blocked, and which refunds it still accepts. Few keys have one.
--
-- Stored, in front of the algorithm's value or alone:
--   tag      1 byte, 0xF1
--   at       7 bytes: when it was written
--   blocked  7 bytes: calls are refused until then
--   epoch    7 bytes: charges made under a lower epoch are not refunded
--   keep     7 bytes: the key must live until then, for the refunds that may still come
--
-- An algorithm whose key isn't one short string gives these, of which only read is required:
--   read(request, key, the four numbers)      returns the header and what follows it, or false
--   saveHeader(request, key, bytes, expires)  stores the header, or returns false to have that done as
--                                             for a string. If request.header.lapsed, it may be dropped
--   reset(request, key)                       forgets everything, in place of leaving a header

function headers()
  local library = {}
  headers = function()
    return library
  end
  local LAYOUT, TAG, SIZE, SIZE_TEXT = '>BI7I7I7I7', 0xF1, 29, '29'

  -- change returns a key's header, to be changed. Its size is 0 while none is stored.
  local function change(request)
    request.header = request.header or {blocked = 0, epoch = 0, keep = 0, size = 0}
    request.header.changed = true
    return request.header
  end

  local function encode(header)
    header.changed, header.lapsed = false, header.blocked <= now and header.keep <= now
    return struct.pack(LAYOUT, TAG, now, header.blocked, header.epoch, header.keep)
  end

  -- inFront returns a value, if there is one, behind a header that is still needed, and when the key goes.
  function library.inFront(request, value, expires)
    local header = request.header
    if value then
      local bytes = encode(header)
      header.size = header.lapsed and 0 or SIZE
      value = header.lapsed and value or bytes .. value
    end
    return value, math.max(expires, header.blocked, header.keep, now)
  end

  -- keep makes the key live until `needed`. If that takes a change, it goes on to `ample`, which spares the next.
  function library.keep(request, needed, ample)
    if not request.header or request.header.keep < needed then
      change(request).keep = needed > ample and needed or ample
    end
  end

  -- fence shuts out refunds of everything charged so far, which counts until a given time at most.
  function library.fence(request, time)
    local header = change(request)
    header.epoch, header.keep = math.max(now, header.epoch + 1), math.max(header.keep, time)
  end

  -- refundable returns the units that a refund may give back, and then the algorithm's own arguments.
  function library.refundable(request)
    local epoch = request.arguments[1]
    return request.header and request.header.epoch > epoch and 0 or request.cost, unpack(request.arguments, 2)
  end

  -- open takes the header off a value, and returns what follows. header.rest is where that is, for SETRANGE.
  function library.open(request, value)
    if #value < SIZE or string.byte(value, 1) ~= TAG then
      error(string.find(value, '^v[2-9]') and 'LATERFORMAT the key was written by a later release' or 'DAMAGED', 0)
    end
    local _, at, blocked, epoch, keep = struct.unpack(LAYOUT, value)
    request.header = {blocked = blocked, epoch = epoch, keep = keep, size = SIZE, rest = SIZE_TEXT, changed = false, lapsed = false}
    if at > now then -- the clock has stepped back, so the times of the earlier charges will come round again
      request.header.blocked = math.max(blocked - (at - now), 0)
      library.fence(request, keep)
    end
    return #value > SIZE and string.sub(value, SIZE + 1)
  end

  -- strip returns a value without any header, and whether that blocks it now.
  function library.strip(value)
    if #value < SIZE or string.byte(value, 1) ~= TAG then
      return value, false
    end
    return string.sub(value, SIZE + 1), select(3, struct.unpack(LAYOUT, value)) > now
  end

  -- delete frees a key of many members in the background, unless the ACL forbids that.
  function library.delete(key)
    if not pcall(redis.call, 'UNLINK', key) then
      redis.call('DEL', key)
    end
  end

  local function save(request, key, expires)
    local storage = request.storage
    if not (storage and storage.saveHeader and storage.saveHeader(request, key, encode(request.header), expires)) then
      request.value = redis.call('GET', key)
      write(request, key, string.sub(request.value or '', request.header.size + 1), expires)
    end
  end

  -- close makes the changes to the header that a request calls for, once its algorithm has decided.
  function library.close(request, key, expires, penalty)
    local verb, blocked = request.verb, request.header and request.header.blocked or 0
    if verb == 'reset' and request.storage and request.storage.reset then
      return request.storage.reset(request, key)
    elseif verb == 'reset' then
      library.fence(request, expires)
      request.header.blocked = 0
      -- At maxmemory, Redis takes a SET only after another write. That isn't a DEL, because Redis would
      -- then refuse the SET while the key's slot migrates.
      write(request, key, nil, now)
      request.value = true -- or it has another type, and goes all the same
      write(request, key, '', now)
    elseif verb == 'block' then
      change(request).blocked = math.max(blocked, now + request.arguments[1])
    elseif verb == 'unblock' and blocked > now then
      change(request).blocked = 0
    elseif penalty > 0 and blocked <= now then
      change(request).blocked = now + penalty
    end
    if request.header and request.header.changed then
      save(request, key, expires)
    end
  end

  return library
end

