-- The driver for everything but plain calls: several limits at once, bookings, corrections, blocks and
-- permits. A key is read once and written once, however many operations charge it.
--
-- Input:  the number of rules, and for each its algorithm, penalty, max and four numbers; each key's
--         rule; the number of operations, and for each its verb, its number of parts, its number of
--         arguments, then for each part (its key, its cost, 1 if it can't refuse), and the arguments.
-- Output: the time, then a record for each part.

local ALL, CHECK, FORCE, REFUND, BLOCK, RESET, BOOK, LEASE, RENEW, RELEASE = 1, 2, 3, 4, 5, 6, 7, 8, 9, 10
local RULE_SIZE, PART_SIZE = 7, 3

local configures, algorithms = {}, {} -- by their place in definitions
local rules, states = {}, {}
local current -- the open state of each key's name: a key is in KEYS once for each rule that it comes with

local function flush(s)
  if s.dirty then
    local ok, cause = pcall(s.rule.algorithm.store, s)
    if not ok then
      fail(s.index, cause)
    end
  end
  s.dirty, current[s.key] = false, false
end

-- ready opens s unless it is open, and says whether that worked.
local function ready(s)
  local other = current[s.key]
  if other == s or s.failed then
    return not s.failed
  elseif other then
    flush(other)
  end
  local ok, cause = pcall(open, s)
  if ok then
    current[s.key] = s
  else
    s.failed = cause
    fail(s.index, cause)
  end
  return ok
end

-- attempt runs a step that adds s's record, and fails s alone if the step does.
local function attempt(s, step, output, size, ...)
  local ok, result = pcall(step, s, output, size, ...)
  if ok then
    return result
  end
  fail(s.index, result)
  return blank(output, size)
end

local function refuse(s, output, size, cost)
  if s.rule.penalty > 0 and not isBlocked(s) then
    block(s, s.rule.penalty)
    s.dirty = true
  end
  s.dirty = s.dirty or s.mended
  return record(output, size, s, 0, cost)
end

-- together charges every part or none. A part's record says whether it alone fits.
local function together(charging, input, first, last, permit, output, size)
  local sound, passes = true, true
  for at = first, last, PART_SIZE do
    local s, binds = states[input[at]], input[at + 2] == 0
    if ready(s) then
      s.fits = not isBlocked(s) and s.rule.algorithm.room(s) >= input[at + 1]
      passes = passes and (s.fits or not binds)
    elseif binds or s.failed == WRONG_PERIOD or string.find(tostring(s.failed), 'non local key', 1, true) then
      sound = false
    end
  end

  for at = first, last, PART_SIZE do
    local s, cost = states[input[at]], input[at + 1]
    if s.failed or not sound then
      size = blank(output, size)
    elseif s.fits then
      if passes and charging then
        s.rule.algorithm.charge(s, cost, permit)
        s.dirty = true
      elseif s.mended then
        s.dirty = true
      end
      size = record(output, size, s, 1, 0)
    else
      size = attempt(s, refuse, output, size, cost)
    end
  end
  return size
end

-- reset leaves only a fence, and works on a key that can't be read too.
local function reset(s, output, size)
  local readable, cause = pcall(open, s)
  if cause == WRONG_PERIOD then
    error(cause, 0)
  end
  call('DEL', s.key)
  if readable then
    fence(s)
    s.marks.blocked = 0
    put(s, '', 0)
  end
  return blank(output, size)
end

-- single runs a verb on one key. What it grants is for Go to read, and 0 means that nothing changed.
local function single(s, output, size, verb, cost, input, first, last)
  local algorithm, granted = s.rule.algorithm, 0
  if verb == FORCE then
    granted = algorithm.charge(s, cost)
  elseif verb == REFUND then
    if not s.marks or s.marks.epoch <= input[first] then
      granted = algorithm.refund(s, cost, unpack(input, first + 1, last))
    end
  elseif verb == BLOCK then
    block(s, input[first])
    granted = 1
  elseif verb == RENEW then
    granted = algorithm.renew(s, cost, input[first])
  elseif verb == RELEASE then
    algorithm.release(s, cost, input[first])
  elseif not isBlocked(s) then
    granted = (verb == BOOK and algorithm.book or algorithm.lease)(s, cost, unpack(input, first, last))
  end
  s.dirty = s.dirty or s.mended or granted > 0
  return record(output, size, s, granted, 0)
end

local function decide(keys, input, output)
  local size, at = begin(output), 2
  current = {[keys[1]] = false} -- gopher-lua would give an empty table room for 32
  for i = 1, input[1] do
    local id = input[at]
    if not algorithms[id] then
      configures[id], algorithms[id] = definitions[id]()
    end
    local rule = rules[i] or {algorithm = false, penalty = 0, max = 0}
    rule.algorithm, rule.penalty, rule.max = algorithms[id], input[at + 1], input[at + 2]
    configures[id](rule, input[at + 3], input[at + 4], input[at + 5], input[at + 6])
    rules[i], at = rule, at + RULE_SIZE
  end
  for i = 1, #keys do
    local s = states[i] or newState(i)
    s.key, s.rule, s.dirty, s.failed = keys[i], rules[input[at]], false, false
    states[i], at = s, at + 1
  end

  at = at + 1
  for _ = 1, input[at - 1] do
    local verb, parts = input[at], at + 3
    local arguments = parts + input[at + 1] * PART_SIZE
    at = arguments + input[at + 2]

    if verb == ALL or verb == CHECK then
      size = together(verb == ALL, input, parts, arguments - 1, input[arguments], output, size)
    else
      local s = states[input[parts]]
      -- These work on the key as it is stored, so nothing may be waiting to be written.
      local direct = verb == REFUND or verb == RESET or verb == RELEASE
      if direct and current[s.key] then
        flush(current[s.key])
      end
      if verb == RESET then
        size = attempt(s, reset, output, size)
      elseif ready(s) then
        size = attempt(s, single, output, size, verb, input[parts + 1], input, arguments, at - 1)
      else
        size = blank(output, size)
      end
      if direct then
        flush(s)
      end
    end
  end

  for i = 1, #keys do
    flush(states[i])
  end
  return size, failures
end
