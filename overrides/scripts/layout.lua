-- The overrides are one sorted set, KEYS[1], so that Redis keeps, moves or loses all of them together.
-- Every change has a version, one more than the last. The set has a range of scores for each kind of member:
--
--   member       score
--   e:ID         minus the override's end, in milliseconds since 1970
--   o:RECORD     RECORDS + the version that set it
--   i:ID         PRESENT + that version, or REMOVED + the version that removed it
--   w:TOKEN      WRITES + the last version of a write. The token is random, so it tells this history from
--                one that a failover or a flush has lost
--
-- IDs and records are text that only Go reads.

local RECORDS, PRESENT, REMOVED, WRITES = 1e14, 2e14, 3e14, 4e14

local key, call = KEYS[1], redis.call

-- Redis may pass a Lua number on as 1e+14, so integers go as text.
local function integer(n)
  return string.format('%d', n)
end

local function scoreOf(member)
  return tonumber(call('ZSCORE', key, member) or '')
end

-- lastWrite returns the newest write's token and version, or '' and 0.
local function lastWrite()
  local last = call('ZREVRANGE', key, '0', '0', 'WITHSCORES')
  if #last == 0 then
    return '', 0
  end
  return string.sub(last[1], 3), tonumber(last[2]) - WRITES
end

local function microseconds()
  local time = call('TIME')
  return time[1] * 1e6 + time[2]
end
