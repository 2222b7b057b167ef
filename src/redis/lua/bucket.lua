-- The state: at time `at`, `debt` / `scale` units were owed.
local at, debt, scale = first, second, third
local MAX_DEBT = 2 ^ 52
if before and scale ~= span then
  -- Another policy wrote it. Whole units carry over exactly, and the fraction to within a step.
  local whole = floor(debt / scale)
  debt = min(MAX_DEBT, whole * span + ceil((debt - whole * scale) / scale * span))
end
-- After a backward step, time stands still at `at`. A product too large to be exact is too large
-- for any debt.
local lag = at - now
if lag < 0 then
  debt, at, lag = max(0, debt + lag * count), now, 0
end

local full = limit * span
if cost > 0 then
  local needed = debt + cost * span
  local ahead = LEAKY and debt or needed - full
  if ahead <= 0 then
    taken = most == cost and cost or min(most, floor((full - debt) / span))
  else
    wait = lag + ceil(ahead / count)
    local excess = needed - (LEAKY and full or MAX_DEBT)
    local retry = max(wait - max_wait, excess > 0 and lag + ceil(excess / count) or 0)
    if retry > 0 then
      wait = retry
    else
      taken = cost
    end
  end
end
if taken > 0 or (cost < 0 and debt > 0) then
  debt = taken > 0 and debt + taken * span or max(0, debt + cost * span)
  after = struct.pack('>ddd', at, debt, span)
end
if debt > 0 then
  remaining = (LEAKY or debt > full) and 0 or floor((full - debt) / span)
  rests_in = lag + ceil(debt / count)
else
  remaining = limit
end
