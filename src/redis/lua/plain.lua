-- The plain call, as in `engine/decide.rs`: a run that only takes from token buckets, under one policy. It
-- answers with the time, and what each order found owed, in parts. A state that has more than a debt is left
-- to the rest of the script, which is then not even built.
local function plain(input)
  local limit, count, span = unpack('>ddd', ARGV[2], 5)
  local full, debts, taken, answer = limit * span, {}, {}, { clock }
  for position = 2, #input, 16 do
    local key, cost = unpack('>Bxxxxxxxd', input, position)
    local debt = debts[key]
    if not debt then
      local bytes = redis.call('GET', KEYS[key])
      debt = 0
      if bytes and #bytes ~= 72 then
        return
      elseif bytes then
        local at, owed, its_span, its_count, paused, its_limit, _, aside = unpack('>dddddddd', bytes)
        if at > clock or paused > clock or aside > 0 or its_span ~= span or its_count ~= count or its_limit ~= limit then
          return
        end
        debt = owed - (clock - at) * count
        debt = debt > 0 and debt or 0
      end
    end
    answer[#answer + 1] = debt
    if debt + cost * span <= full then
      debt, taken[key] = debt + cost * span, true
    end
    debts[key] = debt
  end
  for key in pairs(taken) do
    local debt = debts[key]
    local failure = save(KEYS[key], pack('>ddddddddd', clock, debt, span, count, 0, limit, debt, 0, 0), debt / count)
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

