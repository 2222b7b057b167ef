-- At time `at`, `whole` units and `part` / `span` of one were owed, and `count` units are earned in each
-- `span`. What a smaller policy has no room for is set `aside` until `lapses`, as an amount: a list of whole
-- units and parts. `algorithm/change.rs` and `algorithm/aside.rs` give the reasons, with the same names.
local function bucket(is_leaky)
  local KEPT_FOR, LONGEST = 600000000, 9e14

  -- Sums, differences and the lesser of amounts whose unit has `span` parts. None is below zero.
  local function amounts(span)
    local function plus(a, b, sign)
      local part = a[2] + (sign or 1) * b[2]
      local whole = min(MAX_USE, a[1] + (sign or 1) * b[1] + floor(part / span))
      return whole < 0 and { 0, 0 } or { whole, part % span }
    end
    return plus, function(a, b) return plus(a, b, -1) end, function(a, b)
      return (a[1] < b[1] or (a[1] == b[1] and a[2] < b[2])) and a or b
    end
  end

  local function set_aside(s, amount)
    s.aside = amount[1] + amount[2] > 0 and amount or nil
  end

  -- What is still set aside at `time`. What a full bucket earns goes to that.
  local function aside_at(s, time)
    local _, minus = amounts(s.span)
    return minus(s.aside or { 0, 0 }, minus({ scaled(max(0, time - s.at), s.count, s.span) }, { s.whole, s.part }))
  end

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
    if s.aside then
      set_aside(s, aside_at(s, time))
    end
    local whole, part, at = owed(s, time)
    s.whole, s.part, s.at = whole + cost < MAX_USE and whole + cost or MAX_USE, part, at
  end

  -- Sets the debt as of `at`, but no lower than lets a pause end with one unit at most.
  local function settle(s, whole, part, at)
    whole, part = whole + floor(part / s.span), part % s.span
    s.whole, s.part, s.at = max(0, whole), whole < 0 and 0 or part, at
    if s.paused > clock then
      s.whole, s.part, s.at = owed(s, s.paused)
      if not is_leaky and s.whole < s.limit - 1 then
        s.whole, s.part = s.limit - 1, 0
      end
    end
  end

  local function refund(s, units)
    if not s.aside then
      local whole, part, at = owed(s, clock)
      return settle(s, whole - units, part, at)
    end
    local _, minus = amounts(s.span)
    local whole, part, at = owed(s, max(clock, s.paused))
    local counted, aside, given = { whole, part }, aside_at(s, clock), { units, 0 }
    if falls_to(s, at, is_leaky and 0 or s.limit) == at then
      counted, aside = minus(counted, given), minus(aside, minus(given, counted))
    elseif s.paused <= clock then
      counted, aside = minus(counted, minus(given, aside)), minus(aside, given)
    end
    set_aside(s, aside)
    settle(s, counted[1], counted[2], at)
  end

  return {
    is_bucket = true, take = take, refund = refund,
    start = function(s)
      s.whole, s.part, s.at = 0, 0, clock
    end,
    read = function(s, bytes, ends, whole, aside_part, fastest)
      local at, debt, span, count = unpack('>dddd', bytes)
      if ends > 32 then
        local paused, limit = unpack('>dd', bytes, 33)
        if limit > 0 then
          local aside, since
          debt, aside, since = unpack('>ddd', bytes, 49)
          s.limit = limit
          if aside + (aside_part or 0) > 0 and clock < since + KEPT_FOR then
            s.aside, s.lapses, s.fastest = { aside, aside_part or 0 }, since + KEPT_FOR, fastest or 0
          end
        end
        s.paused = paused
      end
      s.at, s.span, s.count, s.part = at, span, count, debt % span
      s.whole = (debt - s.part) / span + (whole or 0)
      if at > far_ahead and at > s.paused then
        s.at, s.has_changed = max(clock, s.paused), true
      end
      if s.aside then
        local left = aside_at(s, clock)
        s.aside = left[1] + left[2] > 0 and s.aside or nil
      end
    end,
    -- A debt that is too large to count in parts has its whole units in the extension.
    write = function(s)
      local debt, whole, aside = s.whole * s.span + s.part, nil, s.aside
      if debt >= 2 ^ 53 then
        debt, whole = s.part, s.whole
      end
      if not aside then
        return pack('>ddddddddd', s.at, debt, s.span, s.count, s.paused, s.limit, debt, 0, 0), whole
      end
      s.lasts = min(s.lapses, falls_to(s, s.at, 0) + ceil((aside[1] * s.span + aside[2]) / s.count))
      local bytes = pack('>ddddddddd', s.at, debt, s.span, s.count, s.paused, s.limit, debt, aside[1], s.lapses - KEPT_FOR)
      return bytes, whole or 0, aside[2], s.fastest
    end,
    convert = function(s, policy)
      local count, span, limit = policy.count, policy.span, policy.limit
      local plus, minus, least = amounts(span)
      local function in_new_parts(whole, parts)
        local new, left = scaled(parts, span, s.span)
        return plus({ whole, 0 }, { 0, left > 0 and new + 1 or new })
      end
      local whole, part, at = owed(s, max(clock, s.paused))
      local counted, aside, room = in_new_parts(whole, part), aside_at(s, clock), { limit, 0 }
      local all, free = plus(counted, in_new_parts(aside[1], aside[2])), is_leaky and 0 or s.limit
      local within, overdraft = least(counted, { free, 0 }), { 0, 0 }
      if whole >= free then
        -- What the new rate earns in the time that the old one takes for the overdraft.
        local micros, left = scaled(whole - free, s.span, s.count)
        local more, rest = scaled((left + part) % s.count, count, s.count)
        micros = min(LONGEST, micros + floor((left + part) / s.count))
        overdraft = least(plus({ scaled(micros, count, span) }, { 0, rest > 0 and more + 1 or more }), minus(all, within))
      end
      if is_leaky then
        counted = plus(overdraft, minus(least(counted, room), overdraft))
      else
        local keeps_a_unit = s.paused > clock and whole + min(1, part) < s.limit
        within = least(plus(within, minus(room, { s.limit, 0 })), keeps_a_unit and { limit - 1, 0 } or room)
        counted = least(plus(within, overdraft), all)
      end
      s.fastest = max(s.aside and s.fastest or 0, s.count / s.span, count / span)
      s.count, s.span, s.limit, aside = count, span, limit, minus(all, counted)
      set_aside(s, aside)
      if s.aside then
        local earned_in = (aside[1] + aside[2] / span) / (s.fastest - count / span)
        s.lapses = at + max(KEPT_FOR, min(LONGEST, ceil(earned_in)))
      end
      settle(s, counted[1], counted[2], at)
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
        take(s, clock, 0)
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

