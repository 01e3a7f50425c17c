-- Looks up writes.
--
-- ARGV   their tokens
-- Reply  the version of each, or -1 if it is not part of this history

local versions = {}
for i, token in ipairs(ARGV) do
  local score = scoreOf('w:' .. token)
  versions[i] = score and score - WRITES or -1
end
return versions
