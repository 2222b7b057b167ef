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

