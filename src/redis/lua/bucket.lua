-- At time `at`, `whole` units and `part` / `span` of one were owed, and `count` units are earned in each
-- `span`. What a smaller burst had no room for was set `aside` at `aside_at`.
local function bucket(is_leaky)
  local ASIDE_FOR = 600000000

  -- What is owed at `time`, and as of when. In a pause and after a step back, time stands still at `at`.
  local function owed(s, time)
    local at = s.at
    if time <= at then
      return s.whole, s.part, at
    end
    local whole, part = scaled(time - at, s.count, s.span)
    whole, part = s.whole - whole, s.part - part
    if part < 0 then
      whole, part = whole - 1, part + s.span
    end
    if whole < 0 then
      return 0, 0, time
    end
    return whole, part, time
  end

  -- When no more than `most` units are owed, from `time` on.
  local function falls_to(s, time, most)
    local whole, part, at = owed(s, time)
    if whole < most or whole - most + part == 0 then
      return time
    end
    local micros, left = scaled(whole - most, s.span, s.count)
    return at + micros + ceil((left + part) / s.count)
  end

  local function take(s, time, cost)
    local whole, part, at = owed(s, time)
    s.whole, s.part, s.at = whole + cost < MAX_USE and whole + cost or MAX_USE, part, at
  end

  -- Sets the debt as of `at`, but no lower than lets a pause end with one unit at most.
  local function settle(s, whole, part, at)
    whole, part = whole + floor(part / s.span), part % s.span
    s.whole, s.part, s.at = max(0, whole), whole < 0 and 0 or part, at
    if s.paused > clock then
      take(s, s.paused, 0)
      if not is_leaky and s.whole < s.limit - 1 then
        s.whole, s.part = s.limit - 1, 0
      end
    end
  end

  local function refund(s, units)
    local whole, part, at = owed(s, clock)
    settle(s, whole - units, part, at)
  end

  return {
    is_bucket = true, take = take, refund = refund,
    start = function(s)
      s.whole, s.part, s.at = 0, 0, clock
    end,
    read = function(s, bytes, ends, whole)
      local at, debt, span, count = unpack('>dddd', bytes)
      if ends > 32 then
        local paused, limit = unpack('>dd', bytes, 33)
        if limit > 0 then
          local aside, aside_at
          debt, aside, aside_at = unpack('>ddd', bytes, 49)
          s.limit = limit
          if aside > 0 and clock < aside_at + ASIDE_FOR then
            s.aside, s.lasts = aside, aside_at + ASIDE_FOR
          end
        end
        s.paused = paused
      end
      s.at, s.span, s.count, s.part = at, span, count, debt % span
      s.whole = (debt - s.part) / span + (whole or 0)
      if at > far_ahead and at > s.paused then
        s.at, s.has_changed = max(clock, s.paused), true
      end
    end,
    -- A debt that is too large to count in parts has its whole units in the extension.
    write = function(s)
      local debt, whole, aside = s.whole * s.span + s.part, nil, s.aside or 0
      if debt >= 2 ^ 53 then
        debt, whole = s.part, s.whole
      end
      local aside_at = aside > 0 and s.lasts - ASIDE_FOR or 0
      return pack('>ddddddddd', s.at, debt, s.span, s.count, s.paused, s.limit, debt, aside, aside_at), whole
    end,
    convert = function(s, policy)
      local whole, part = owed(s, max(clock, s.paused))
      local count, span, limit = policy.count, policy.span, policy.limit
      local function in_new_parts(parts)
        local new, left = scaled(parts, span, s.span)
        return left > 0 and new + 1 or new
      end
      part = in_new_parts(part)
      if s.aside then
        -- Meanwhile the debt has fallen at the old rate, so the rest of the new one's earnings go here.
        local since = max(0, clock - s.lasts + ASIDE_FOR)
        local fast, fast_part = scaled(since, count, span)
        local slow, slow_part = scaled(since, s.count, s.span)
        local gain, gain_part = fast - slow, fast_part - in_new_parts(slow_part)
        gain, gain_part = gain + floor(gain_part / span), gain_part % span
        if gain < s.aside then
          whole, part = whole + s.aside - max(0, gain), gain < 0 and part or part - gain_part
        end
      end
      whole, part = whole + floor(part / span), part % span
      -- Format 1 had some rates rounded down, and their debts are no excess.
      local is_same = limit == s.limit and math.abs(count / span * s.span / s.count - 1) < 1e-8
      local excess = is_same and 0 or max(0, whole + min(1, part) - limit)
      s.aside, s.lasts = excess > 0 and excess or nil, excess > 0 and clock + ASIDE_FOR or nil
      s.count, s.span, s.limit = count, span, limit
      settle(s, whole - excess, part, max(clock, s.at > s.paused and s.at or 0))
    end,
    due = function(s, time, ahead, cost)
      return falls_to(s, time, is_leaky and -ahead or s.limit - cost - ahead)
    end,
    -- When the queue has room for `cost`.
    room = is_leaky and function(s, time, ahead, cost)
      return falls_to(s, time, s.limit - cost - ahead)
    end,
    available = function(s, ahead)
      local whole, part = owed(s, clock)
      local used = part > 0 and whole + ahead + 1 or whole + ahead
      return (used >= s.limit or (is_leaky and used > 0)) and 0 or s.limit - used
    end,
    charge = function(s, cost)
      take(s, clock, cost)
    end,
    -- Without the charge, the bucket might have spilled all that it has earned since.
    undo = function(s, units, stamp)
      local earned, earned_part = scaled(max(0, clock - stamp), s.count, s.span)
      if earned < units and falls_to(s, clock, is_leaky and units or s.limit) == clock then
        local whole, part, at = owed(s, clock)
        settle(s, whole - units + earned, part + earned_part, at)
      end
    end,
    reserve = function(s, time, _, cost)
      take(s, time, cost)
      return falls_to(s, time, 0), s.count / s.span
    end,
    -- Closing a gap before another reservation would give the next caller the same time as that has.
    cancel = function(s, _, cost, idle_at, rate)
      local is_last = rate == s.count / s.span and idle_at == falls_to(s, clock, 0)
      refund(s, is_last and cost or 0)
      return is_last
    end,
  }
end

