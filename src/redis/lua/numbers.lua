-- The script is the files of this folder, which `script.rs` joins. Each algorithm mirrors its file in
-- `algorithm/`, and is a function that makes its steps, so a run builds only those that it uses.
--
-- Lua's numbers are doubles. All that are stored are whole and below 2^53, where sums and products are
-- exact, and so are the floor and the ceiling of a quotient. Times are microseconds since the Unix epoch.
local floor, ceil, min, max = math.floor, math.ceil, math.min, math.max
local pack, unpack = struct.pack, struct.unpack
local MAX_USE, NEVER = 2 ^ 52, 2 ^ 64

local time = redis.call('TIME')
local clock = time[1] * 1000000 + time[2]
-- What was written after this was written by a clock that was wrong, and is moved to the present.
local far_ahead = clock + 3600000000

-- The quotient and the remainder of a * b / c, for b and c below 2^49.
local function scaled(a, b, c)
  local product = a * b
  if product < 2 ^ 53 then
    local left = product % c
    return (product - left) / c, left
  end
  -- Long multiplication in base 8, dividing as it goes, so that no sum reaches 2^53.
  local quotient, left = 0, 0
  for place = 17, 0, -1 do
    left = left * 8 + floor(a / 8 ^ place) % 8 * b
    quotient, left = quotient * 8 + floor(left / c), math.fmod(left, c)
  end
  return quotient, left
end

-- The steps of an algorithm, on a state `s`:
--
-- start(s)                    Makes it idle.
-- read(s, bytes, ends, a, b, c), write(s)
--                             Its bytes up to `ends`, and three numbers of the extension.
-- convert(s, policy)          Goes over to that policy, having used as much.
-- due(s, time, ahead, cost)   When `cost` could go after `ahead` units, from `time` on. For a cost of 0
--                             that is when the debt is cleared, and for the limit when it is idle.
-- available(s, ahead)         The largest cost that could go now.
-- take(s, time, cost)         Records a cost that fits at `time`.
-- charge(s, cost)             Records a cost whether or not it fits.
-- refund(s, units, stamp)     Gives units back: with a `stamp`, of the charge that was made then.
-- reserve(s, time, due, cost), cancel(s, due, cost, marks)
--                             Only where a later time can be reserved.

