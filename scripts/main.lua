-- The end of every script that Redis runs: it hands the driver its numbers and sends back the answers.
--
-- ARGV:    the keys, if they aren't declared in KEYS, and then the driver's input, 8 bytes for each number.
-- Reply:   its output in the same form or, where keys failed, {output, key's index, message, ...}.

local output = {0, 0, 0, 0} -- room for a lone call
local input = table.remove(ARGV)
local size, failed = decide(KEYS[1] and KEYS or ARGV, {decode(string.rep('>L', #input / 8), input)}, output)
local reply = encode(string.rep('>L', size), unpack(output, 1, size))
if not failed then
  return reply
end

-- A replica wrote nothing. Failing the whole script makes the client look for the new primary.
for i = 2, #failed, 2 do
  if string.find(failed[i], "READONLY You can't", 1, true) then
    return redis.error_reply("READONLY You can't write against a read only replica.")
  end
end
table.insert(failed, 1, reply)
return failed
