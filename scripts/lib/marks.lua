-- Marks say that a key is blocked, and which refunds it still accepts. Few keys have them.
--
-- Stored, in front of the algorithm's value or alone:
--   tag      1 byte, 0xF1
--   at       7 bytes: when they were written
--   blocked  7 bytes: calls are refused until then
--   epoch    7 bytes: charges made under a lower epoch are not refunded
--   keep     7 bytes: the key must live until then, for the refunds that may still come
--
-- An algorithm whose key isn't one short string gives these, of which only read is required:
--   read(request, key, the four numbers)     returns the marks and what follows them, or false
--   saveMarks(request, key, bytes, expires)  stores the marks, or returns false to have that done as for
--                                            a string. request.marks.lapsed says that they may be dropped
--   reset(request, key)                      forgets everything, in place of leaving marks behind

function marks()
  local library = {}
  marks = function()
    return library
  end
  local LAYOUT, TAG, SIZE = '>BI7I7I7I7', 0xF1, 29

  -- change returns a key's marks, to be changed. Their size is 0 while none are stored.
  local function change(request)
    if request.plain then
      error('SLOWPATH', 0)
    end
    request.marks = request.marks or {blocked = 0, epoch = 0, keep = 0, size = 0}
    request.marks.changed = true
    return request.marks
  end

  local function encode(m)
    m.changed, m.lapsed = false, math.max(m.blocked, m.keep) <= now
    return struct.pack(LAYOUT, TAG, now, m.blocked, m.epoch, m.keep)
  end

  -- inFront returns a value, if there is one, behind the marks that are still needed, and when the key goes.
  function library.inFront(request, value, expires)
    local m = request.marks
    if value then
      local bytes = encode(m)
      m.size = m.lapsed and 0 or SIZE
      value = m.lapsed and value or bytes .. value
    end
    return value, math.max(expires, m.blocked, m.keep, now)
  end

  -- keep makes the key live until `needed`. If that takes a change, it goes on to `ample`, which spares the next.
  function library.keep(request, needed, ample)
    if not request.marks or request.marks.keep < needed then
      change(request).keep = math.max(needed, ample)
    end
  end

  -- fence shuts out refunds of everything charged so far, which counts until a given time at most.
  function library.fence(request, time)
    local m = change(request)
    m.epoch, m.keep = math.max(now, m.epoch + 1), math.max(m.keep, time)
  end

  -- refundable returns the units that a refund may give back, and then the algorithm's own arguments.
  function library.refundable(request)
    local epoch = request.arguments[1]
    return request.marks and request.marks.epoch > epoch and 0 or request.cost, unpack(request.arguments, 2)
  end

  -- open takes the marks off a value, and returns the rest.
  function library.open(request, value)
    if string.find(value, '^v[2-9]') then
      error('LATERFORMAT the key was written by a later release', 0)
    elseif #value < SIZE or string.byte(value) ~= TAG then
      error('DAMAGED', 0)
    end
    local _, at, blocked, epoch, keep = struct.unpack(LAYOUT, value)
    request.marks = {blocked = blocked, epoch = epoch, keep = keep, size = SIZE, changed = false}
    if at > now then -- the clock has stepped back, so the times of the earlier charges will come round again
      request.marks.blocked = math.max(blocked - (at - now), 0)
      library.fence(request, keep)
    end
    return #value > SIZE and string.sub(value, SIZE + 1)
  end

  -- strip returns a value without any marks, and whether they block it now.
  function library.strip(value)
    if #value < SIZE or string.byte(value) ~= TAG then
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
    if not (storage and storage.saveMarks and storage.saveMarks(request, key, encode(request.marks), expires)) then
      request.value = redis.call('GET', key)
      write(request, key, string.sub(request.value or '', request.marks.size + 1), expires)
    end
  end

  -- close makes the changes to the marks that a request calls for, once its algorithm has decided.
  function library.close(request, key, expires, penalty)
    local verb, blocked = request.verb, request.marks and request.marks.blocked or 0
    if verb == 'reset' and request.storage and request.storage.reset then
      return request.storage.reset(request, key)
    elseif verb == 'reset' then
      library.fence(request, expires)
      request.marks.blocked = 0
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
    if request.marks and request.marks.changed then
      save(request, key, expires)
    end
  end

  return library
end

