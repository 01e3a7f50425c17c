-- Reads a page of the changes after a version. It writes nothing.
--
-- ARGV   the token of the newest write that the reader knows of, or ''; the version that it has read up
--        to; the size of a page
-- Reply  the time in microseconds; the newest write's token and version; 1 if the reader's token is part
--        of this history, or else 0; the version that the page reaches; records; IDs that were removed

local known, after, pageSize = ARGV[1], tonumber(ARGV[2]), ARGV[3]

local token, version = lastWrite()
if known ~= token and known ~= '' and not scoreOf('w:' .. known) then
  return {microseconds(), token, version, 0, 0, {}, {}}
end

local reached = version

-- A member is its override's latest state, so it does no harm to send one from beyond `reached`.
local function page(range)
  if after == version then
    return {}
  end
  local members = call('ZRANGEBYSCORE', key, integer(range + after + 1), integer(range + version), 'LIMIT', '0', pageSize)
  if #members == tonumber(pageSize) then
    reached = math.min(reached, scoreOf(members[#members]) - range)
  end
  return members
end

local records, removed = page(RECORDS), page(REMOVED)
return {microseconds(), token, version, 1, reached, records, removed}
