-- Put in front of a script, this shadows `redis` so that a command on a key outside KEYS fails.
local redis = (function(real)
  local declared = {}
  for _, key in ipairs(KEYS) do declared[key] = true end
  local keyless = { time = true, ping = true, info = true, cluster = true }
  local allKeys = { mget = true, del = true, unlink = true, exists = true }

  local function refusal(command, ...)
    command = string.lower(command)
    if keyless[command] then return nil end
    for _, key in ipairs(allKeys[command] and { ... } or { (...) }) do
      if not declared[key] then return { err = 'ERR script tried accessing undeclared key' } end
    end
  end

  return setmetatable({
    pcall = function(...) return refusal(...) or real.pcall(...) end,
    call = function(...)
      local refused = refusal(...)
      if refused then error(refused.err) end
      return real.call(...)
    end,
  }, { __index = real })
end)(redis);
