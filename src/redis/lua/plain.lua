-- The plain call, as in `engine/short/`: a run that only takes from token buckets or fixed windows, under one
-- policy. It answers with the time, and what each order found owed, in parts. A state that has more than that is
-- left to the rest of the script, which is then not even built.
local function plain(input)
  local limit, count, span, days, shift = unpack('>ddddd', ARGV[2], 5)
  -- A window earns nothing until it ends, and its parts are units.
  local present, parts = count == 0 and floor((clock - shift) / span), count == 0 and 1 or span
  local full, debts, taken, answer = limit * parts, {}, {}, { clock }
  for position = 2, #input, 16 do
    local key, cost = unpack('>Bxxxxxxxd', input, position)
    local debt = debts[key]
    if not debt then
      local bytes = redis.call('GET', KEYS[key])
      if not bytes then
        debt = 0
      elseif #bytes == 72 and not present then
        local at, owed, its_span, its_count, paused, its_limit, _, aside = unpack('>dddddddd', bytes)
        local is_same = its_span == span and its_count == count and its_limit == limit
        debt = is_same and at <= clock and paused <= clock and aside == 0 and owed - (clock - at) * count
      elseif #bytes == 66 and present then
        local window, used, paused, under, its_limit, at, its_days, its_shift = unpack('>dddddddd', bytes)
        local is_same = its_limit == limit and its_days == days and its_shift == shift and under == 0
        debt = is_same and at <= clock and paused <= clock and used <= limit and window <= present and (window < present and 0 or used)
      end
      if not debt then
        return
      end
      debt = debt > 0 and debt or 0
    end
    answer[#answer + 1] = debt
    if debt + cost * parts <= full then
      debt, taken[key] = debt + cost * parts, true
    end
    debts[key] = debt
  end
  for key in pairs(taken) do
    local debt, failure = debts[key]
    if present then
      local bytes = pack('>ddddddddxx', present, debt, 0, 0, limit, clock, days, shift)
      failure = save(KEYS[key], bytes, debt > 0 and (present + 1) * span + shift - clock or 0)
    else
      failure = save(KEYS[key], pack('>ddddddddd', clock, debt, span, count, 0, limit, debt, 0, 0), debt / count)
    end
    if failure then
      return failure
    end
  end
  return answer
end

local answer = not IS_FULL and ARGV[1]:byte() == 1 and plain(ARGV[1])
if answer then
  return answer
end

