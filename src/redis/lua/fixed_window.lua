-- `window` is the last that has any use, and earlier ones admit no more. With `is_debt`, what lies beyond
-- the `present` one was charged, not reserved. Use above a lowered limit ends with its window. Once a
-- charge has gone on from there into the next window, that use is set `aside`.
--
-- The edges are as in `policy/calendar.rs`: a `span` of 0 stands for months, which open `days` into the month.
local function fixed_window(is_calendar)
  local DAY, LAST_TIME = 86400000000, 8.9e15

  local function first_day(month)
    local year = 1969 + floor(month / 12) + (month % 12 >= 2 and 1 or 0)
    local leap_days = floor(year / 4) - floor(year / 100) + floor(year / 400) - 477
    local before = select(month % 12 + 1, 0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334)
    return 365 * floor(month / 12) + before + leap_days
  end

  local function opening(s, window)
    if s.span > 0 then
      return window * s.span + s.shift
    end
    return min(first_day(window) + s.days, first_day(window + 1) - 1) * DAY + s.shift
  end

  local function holding(s, time)
    if s.span > 0 then
      return floor((time - s.shift) / s.span)
    end
    local day = floor((time - s.shift) / DAY)
    local month = floor((day + 3) * 4800 / 146097)
    month = first_day(month) > day and month - 1 or month
    return opening(s, month) > time and month - 1 or month
  end

  -- The last window with any use, and that use, for a request at `time`.
  local function last_use(s, time)
    local window = time > clock and holding(s, time) or s.present
    if window > s.window then
      return window, 0
    end
    return s.window, s.used
  end

  local function owed(s)
    return min(MAX_USE, (s.window - s.present) * s.limit + s.used)
  end

  -- Spreads `used` over `window` and those after it.
  local function spill(s, window, used)
    local later = max(0, min(floor((used - 1) / s.limit), holding(s, LAST_TIME) - window))
    s.window, s.used = window + later, min(s.limit, used - later * s.limit)
    s.is_debt = s.is_debt and s.window > s.present
  end

  local function take(s, time, cost)
    local window, used = last_use(s, time)
    s.window, s.used, s.is_debt = window, used + cost, false
  end

  return {
    take = take,
    start = function(s)
      s.present = holding(s, clock)
      s.window, s.used = s.present, 0
    end,
    read = function(s, bytes, ends, written_at, days, shift)
      local window, used, paused, under = unpack('>dddd', ends > 16 and bytes or bytes .. pack('>dd', 0, 0))
      s.paused = paused
      s.limit, s.days, s.shift = under > 0 and under or s.limit, days or 0, shift or 0
      local present, aside = holding(s, clock), not is_calendar and s.days > 0 and s.days
      if aside then
        s.days, s.aside = 0, holding(s, written_at) >= present and aside or nil
      end
      if written_at and written_at > clock then
        local ahead = holding(s, written_at) - present
        if ahead > 1 and (is_calendar or written_at > far_ahead) then
          window, s.has_changed = window - ahead, true
        else
          present = present + ahead
        end
      end
      s.present, s.window, s.used = present, window < present and present or window, window < present and 0 or used
      s.is_debt = under > 0 and window > present
      if s.is_debt and is_calendar then
        s.window, s.used, s.is_debt, s.has_changed = present, owed(s), false, true
      end
    end,
    write = function(s)
      local bytes = pack('>dddd', s.window, s.used, s.paused, s.is_debt and s.limit or 0)
      return bytes, max(clock, opening(s, s.present)), s.aside or s.days, s.shift
    end,
    convert = function(s, policy)
      local aside = s.aside or 0
      local used, count, is_lower = min(MAX_USE, owed(s) + aside), s.limit + aside, policy.limit < s.limit
      local has_moved = s.days ~= policy.days or s.shift ~= policy.shift
      s.limit, s.days, s.shift, s.aside = policy.limit, policy.days, policy.shift, nil
      if has_moved then
        s.present = holding(s, clock)
        s.window, s.used, s.is_debt = s.present, used, false
      elseif is_lower then
        -- An overdraft keeps its windows, as reservations do.
        s.is_debt = false
      elseif s.is_debt then
        s.aside = count > s.limit and count - s.limit or nil
        spill(s, s.present, used - (s.aside or 0))
      end
    end,
    due = function(s, time, ahead, cost)
      local window, used = last_use(s, time)
      local most = cost > 0 and s.limit or s.limit + 1
      used = (used < most and used or most) + ahead + cost
      window = used > s.limit and window + floor((used - 1) / s.limit) or window
      local opens = window > s.present and opening(s, window) or time
      return opens > time and opens or time
    end,
    available = function(s, ahead)
      return s.window == s.present and s.used + ahead < s.limit and s.limit - s.used - ahead or 0
    end,
    charge = function(s, cost)
      if is_calendar then
        s.used = min(MAX_USE, s.used + cost)
      else
        if s.used > s.limit and s.window == s.present then
          s.aside = s.used - s.limit
        end
        s.is_debt = s.is_debt or s.window == s.present
        spill(s, s.window, min(MAX_USE, min(s.used, s.limit) + cost))
      end
    end,
    refund = function(s, units, stamp)
      if stamp and holding(s, stamp) ~= s.present then
        return
      elseif s.is_debt and s.aside and units >= owed(s) - s.limit then
        s.window, s.used, s.is_debt, s.aside = s.present, max(0, owed(s) + s.aside - units), false, nil
      elseif s.is_debt then
        spill(s, s.present, max(0, owed(s) - units))
      elseif s.window == s.present then
        s.used = max(0, s.used - units)
      end
    end,
    -- The marks are the window and the use before it. A debt's use is given below zero.
    reserve = function(s, _, due, cost)
      local window, used = s.window, s.is_debt and -s.used or s.used
      take(s, due, cost)
      return window, used
    end,
    cancel = function(s, due, cost, window, used)
      local is_last = holding(s, due) == s.window and s.used == cost + (window == s.window and math.abs(used) or 0)
      if is_last then
        s.window, s.used, s.is_debt = max(window, s.present), window < s.present and 0 or math.abs(used), used < 0
      end
      return is_last
    end,
  }
end

