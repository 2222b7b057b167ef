-- The state: at time `at`, `debt` / `scale` units were owed, falling by `speed` a microsecond. What a
-- smaller burst had no room for is set `aside`, so that going back and forth gains nothing.
local MAX_DEBT, ASIDE_FOR = 2 ^ 52, 600000000
local at, debt, scale, speed, aside, aside_at = 0, 0, span, count, 0, 0
if before then
  at, debt, scale, speed = unpack('>dddd', before)
  if under > 0 then
    debt, aside, aside_at = unpack('>ddd', before, size + 17)
    aside = clock < aside_at + ASIDE_FOR and aside or 0
  end
end
if op == PAUSE then
  now = paused_until
end
-- In a pause, and after a backward step, time stands still at `at`. A waiter's charge is dated back by
-- up to `late`. A product too large to be exact is too large for any debt.
local lag = at - now
if lag < 0 then
  local back = late < -lag and late or -lag
  debt, at, lag = debt + (lag + back) * speed, now - back, -back
  debt = debt > 0 and debt or 0
end

if scale ~= span or speed ~= count or (under ~= limit and (under > 0 or is_own > 0)) then
  if keeps_policy and debt + aside > 0 then
    span, count, limit, is_own = scale, speed, under > 0 and under or limit, under
  else
    -- Another policy wrote it, and this one takes over. That is stored even after a refusal, or the
    -- retry time would not hold. Whole units carry over exactly, and the fraction to within a step.
    changed = changed or (op ~= LOOK and debt + aside > 0)
    local whole = floor(debt / scale)
    local part = ceil((debt - whole * scale) / scale * span)
    -- Meanwhile the debt has fallen at the old rate, so the rest of the new one's earnings go to the aside.
    local earned = max(0, floor((clock - aside_at) * (count - speed / scale * span)))
    if earned < aside * span then
      whole, part = whole + aside - ceil(earned / span), part + -earned % span
      whole, part = whole + floor(part / span), part % span
    end
    aside, aside_at = max(0, whole + min(1, part) - limit), clock
    debt = max(0, (whole - aside) * span + part - pause * count)
  end
end

local full, least = limit * span, 0
if pause > 0 and kind == TOKEN then
  least = min(MAX_DEBT, full - span)
  debt = max(debt, least)
end
if op <= PEEK then
  local queued = debt + ahead * span
  local needed = queued + cost * span
  local short = kind == LEAKY and queued or needed - full
  if short > 0 then
    local excess = needed - (kind == LEAKY and full or MAX_DEBT)
    wait, note = max(0, lag + ceil(short / count)), excess > 0 and max(0, lag + ceil(excess / count)) or 0
  end
  if wait <= patience and note == 0 then
    taken = most > cost and short <= 0 and min(most, floor((full - queued) / span)) or cost
    debt, note, changed = debt + taken * span, count / span, true
  end
elseif op == CHARGE then
  debt, changed = min(MAX_DEBT, debt + cost * span), true
  local excess = kind == LEAKY and debt or debt - full
  wait = excess > 0 and lag + ceil(excess / count) or 0
elseif op == OWE then
  taken, debt, changed = cost, max(debt, min(MAX_DEBT, cost * span)), true
elseif op > CHARGE and op ~= PAUSE then
  -- Closing a gap before a reservation would give the next caller the same time as that has.
  local steps = cost * span
  local short = debt - (kind == LEAKY and steps or full)
  if op == UNDO then
    -- Without the charge, the bucket might have spilled all that it has earned since.
    steps = short > 0 and 0 or max(0, steps - max(0, clock - stamp) * count)
  elseif op == WITHDRAW then
    if mark ~= count / span then
      -- Another rate has taken over. A queue's reservation, which says so by `prepaid`, is asked for again.
      local unused = clock < stamp and prepaid * cost or 0
      note, steps, changed = -1, max(0, unused - aside) * span, changed or unused > 0
      aside = max(0, aside - unused)
    elseif clock < stamp and now + lag + ceil(short / count) <= stamp then
      taken = cost
    else
      steps = 0
    end
  end
  debt, changed = max(least, debt - steps), changed or (steps > 0 and debt > least)
end

if changed then
  -- A reader that knows no tail finds all the use in the debt.
  after = pack('>dddd', at, aside > 0 and min(MAX_DEBT, debt + aside * span) or debt, span, count)
  under = (is_own > 0 or aside > 0 or pause > 0) and limit or 0
  if under > 0 then
    tail, lasts = pack('>ddd', debt, aside, aside_at), aside > 0 and aside_at + ASIDE_FOR - now or 0
  end
end
if lag < 0 then
  debt, lag = max(0, debt + lag * count), 0
end
if debt > 0 then
  remaining = (kind == LEAKY or debt > full) and 0 or floor((full - debt) / span)
  rests_in = lag + ceil(debt / count)
  more_in = kind == LEAKY and rests_in or lag + ceil((debt + (remaining + 1) * span - full) / count)
else
  remaining = limit
end
