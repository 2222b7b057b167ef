-- The open window `lasts` until then, and has `used` so much. What is above the limit ends with it.
local function first_window()
  -- The end and the use of the window that is open at `time`, or that a request would open.
  local function present(s, time)
    if time < s.lasts then
      return s.lasts, s.used
    end
    return time + s.span, 0
  end

  local function take(s, time, cost)
    local ends, used = present(s, time)
    s.lasts, s.used = ends, min(MAX_USE, used + cost)
  end

  return {
    take = take,
    start = function(s)
      s.lasts, s.used = 0, 0
    end,
    read = function(s, bytes, ends)
      s.lasts, s.used = unpack('>dd', bytes)
      s.paused = ends > 16 and unpack('>d', bytes, 17) or 0
      if s.lasts > far_ahead + s.span then
        s.lasts, s.has_changed = clock + s.span, true
      end
    end,
    write = function(s)
      return pack('>dddd', s.lasts, s.used, s.paused, 0), 0
    end,
    due = function(s, time, ahead, cost)
      local ends, used = present(s, time)
      local later = floor((min(used, cost > 0 and s.limit or s.limit + 1) + ahead + cost - 1) / s.limit)
      return later > 0 and ends + (later - 1) * s.span or time
    end,
    available = function(s, ahead)
      return max(0, s.limit - select(2, present(s, clock)) - ahead)
    end,
    charge = function(s, cost)
      take(s, clock, cost)
    end,
    refund = function(s, units, stamp)
      if not stamp or stamp >= s.lasts - s.span then
        s.used = max(0, s.used - units)
      end
    end,
  }
end

