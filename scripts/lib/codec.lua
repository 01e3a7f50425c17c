-- Redis ships the struct library, which packs numbers into bytes. miniredis doesn't, so the formats that
-- the scripts use are spelled out here: B, H, L and In are unsigned big-endian integers of 1, 2, 8 and n
-- bytes, and s is text that ends with a zero byte.

local struct = rawget(_G, 'struct')
if not struct then
  local WIDTHS = {B = 1, H = 2, L = 8}
  struct = {isEmulated = true}

  function struct.pack(layout, ...)
    local numbers, bytes, i = {...}, {}, 0
    for letter, digits in string.gmatch(layout, '(%u)(%d*)') do
      i = i + 1
      for place = (WIDTHS[letter] or tonumber(digits)) - 1, 0, -1 do
        bytes[#bytes + 1] = string.char(math.floor(numbers[i] / 256 ^ place) % 256)
      end
      bytes = {table.concat(bytes)}
    end
    return bytes[1]
  end

  function struct.unpack(layout, bytes, at)
    local fields = {}
    at = at or 1
    for letter, digits in string.gmatch(layout, '(%a)(%d*)') do
      local field, after = 0, nil
      if letter == 's' then
        after = string.find(bytes, '\0', at, true) + 1
        field = string.sub(bytes, at, after - 2)
      else
        after = at + (WIDTHS[letter] or tonumber(digits))
        for place = at, after - 1 do
          field = field * 256 + string.byte(bytes, place)
        end
      end
      fields[#fields + 1], at = field, after
    end
    fields[#fields + 1] = at
    return unpack(fields)
  end
end

