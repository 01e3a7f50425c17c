-- Sets or removes some overrides, and removes some that have ended.
--
-- ARGV   the write's token; the most overrides that there may be; how many versions of history to keep;
--        then for each change an ID, a record or '' to remove it, and an end in milliseconds or 0
-- Reply  1, or 0 if there is no room and nothing was written

local token, capacity, history = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
local FIRST_CHANGE, FIELDS = 4, 3
local DAY = 86400e3
local CENTURY = 36525 * DAY

-- go-redis sends a command again when its reply is lost. That must not undo a later write.
if scoreOf('w:' .. token) then
  return 1
end

local now = math.floor(microseconds() / 1000)
local changes = (#ARGV - FIRST_CHANGE + 1) / FIELDS
local _, before = lastWrite()
local version = before

local function hasRoom()
  local room = capacity - call('ZCOUNT', key, '-inf', integer(-now - 1))
  if room >= changes then
    return true
  end
  for i = FIRST_CHANGE, #ARGV, FIELDS do
    if ARGV[i + 1] ~= '' and (scoreOf('e:' .. ARGV[i]) or 0) >= -now then
      room = room - 1
      if room < 0 then
        return false
      end
    end
  end
  return true
end

-- dropRecord reports whether the ID had a record.
local function dropRecord(id)
  local score = scoreOf('i:' .. id)
  if not score or score >= REMOVED then
    return false
  end
  local record = integer(score - PRESENT + RECORDS)
  call('ZREMRANGEBYSCORE', key, record, record)
  return true
end

local function set(id, record, ends)
  dropRecord(id)
  version = version + 1
  call('ZADD', key, integer(RECORDS + version), 'o:' .. record, integer(PRESENT + version), 'i:' .. id,
    integer(-(ends > 0 and ends or now + CENTURY)), 'e:' .. id)
end

local function remove(id)
  if dropRecord(id) then
    version = version + 1
    call('ZREM', key, 'e:' .. id)
    call('ZADD', key, integer(REMOVED + version), 'i:' .. id)
  end
end

if not hasRoom() then
  return 0
end
for i = FIRST_CHANGE, #ARGV, FIELDS do
  if ARGV[i + 1] == '' then
    remove(ARGV[i])
  else
    set(ARGV[i], ARGV[i + 1], tonumber(ARGV[i + 2]))
  end
end
-- A write removes more that have ended than it can add, so they don't pile up.
for _, member in ipairs(call('ZRANGEBYSCORE', key, integer(-now), '0', 'LIMIT', '0', integer(changes + 20))) do
  remove(string.sub(member, 3))
end
if version == before then
  return 1
end

call('ZADD', key, integer(WRITES + version), 'w:' .. token)
if version > history then
  call('ZREMRANGEBYSCORE', key, integer(REMOVED), integer(REMOVED + version - history - 1))
  call('ZREMRANGEBYSCORE', key, integer(WRITES), integer(WRITES + version - history - 1))
end
local latest = call('ZRANGEBYSCORE', key, '-inf', '0', 'WITHSCORES', 'LIMIT', '0', '1')[2]
call('PEXPIRE', key, integer(math.max(latest and -tonumber(latest) - now or 0, 0) + DAY))
return 1
