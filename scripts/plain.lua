-- The driver for plain calls of one algorithm, which is most traffic: Allow, AllowN, AllowUpTo and Peek.
--
-- Input:  for each rule: how many of KEYS it covers, its penalty, max and four numbers; and then what
--         those keys are asked. That is: how many keys in a row are asked the same; a number of runs;
--         and for each run, a cost and how many calls ask for it. A run of no calls only looks. A cost
--         of 0 stands for one call that takes as many units as fit.
-- Output: the time, then a record for each run that says how many of its calls were admitted.

-- Redis runs a script's whole text on every call, and making a function takes time. So all that the
-- usual case doesn't need is inside inFull, which makes it and returns serve.
local serve = not load and inFull()

local rule = {max = 0, penalty = 0, algorithm = false}

local function decide(keys, input, output)
  local size, at, done = begin(output), 1, 0
  while keys[done + 1] do
    local count, penalty = input[at], input[at + 1]
    rule.penalty, rule.max = penalty, input[at + 2]
    configure(rule, input[at + 3], input[at + 4], input[at + 5], input[at + 6])
    at = at + 7
    -- Where MGET fails each key is fetched by itself, and fails by itself.
    local values = load and keys ~= rawget(_G, 'ARGV') and redis.pcall('MGET', unpack(keys, done + 1, done + count)) or {}

    local alike, last = 0, at - 1
    for i = 1, count do
      if i > alike then
        alike, at = alike + input[last + 1], last + 2
        last = at + input[at] * 2
      end
      local key, value = keys[done + i], values[i]
      local usual, room, used, second, third
      if value ~= nil and penalty == 0 then
        usual, room, used, second, third = load(rule, value)
      end

      if usual then
        local before = used
        for run = at + 1, last, 2 do
          local cost, calls = input[run], input[run + 1]
          if cost == 0 then
            cost = 1
          end
          if cost * calls > room then
            calls = room < cost and 0 or floor(room / cost)
          end
          room, used = room - cost * calls, used + cost * calls
          output[size + 1], output[size + 2], output[size + 3] = calls * 2, used, second
          size = size + 3
        end
        if used > before then
          local ok, cause = pcall(store, rule, key, value, used, second, third)
          if not ok then
            fail(done + i, cause)
          end
        end
      else
        serve = serve or inFull()
        size = serve(rule, done + i, key, value, input, at, output, size)
      end
    end
    at, done = last + 1, done + count
  end
  return size, failures
end
