-- The counts of `window` and of the one before it. Time never goes before that window. A count has lost 2
-- half units when its window ends, or 1 if it is late: those are `start` and `previous_start`. With `is_cut`,
-- a count that a smaller limit has put above it weighs as the limit once its window has ended.
local function sliding_window()
  local MAX_COUNT = 1048574

  -- The state at `time`. It is `s` itself, unless that is in a later window.
  local function rolled(s, time)
    local window = floor(time / s.span)
    if window <= s.window then
      return s
    end
    local previous = window == s.window + 1 and s.current or 0
    return {
      window = window, previous = previous, current = 0, previous_start = s.start, start = 2,
      is_cut = s.is_cut and previous > s.limit, limit = s.limit, span = s.span,
    }
  end

  local function roll(s, time)
    local c = rolled(s, time)
    s.window, s.previous, s.current, s.previous_start, s.start = c.window, c.previous, c.current, c.previous_start, c.start
    s.is_cut = c.is_cut and (c.previous > s.limit or c.current > s.limit)
  end

  local function weight(s, count)
    return s.is_cut and count > s.limit and s.limit or count
  end

  -- When a `count` that has faded by the end of `window` weighs no more than `room`.
  local function fades(s, window, count, start, room)
    local early = 2 * count > 2 * room + start and scaled(2 * room + start, s.span, 2 * count) or s.span
    return (window + 1) * s.span - early
  end

  local function is_late(s, time)
    return ((s.window + 1) * s.span - time) * 2 * s.limit <= s.span
  end

  local function take(s, time, cost)
    s.current, s.start = min(MAX_COUNT, s.current + cost), is_late(s, time) and 1 or s.start
  end

  local function due(s, time, ahead, cost)
    s = rolled(s, time)
    local limit, room = s.limit, s.limit - s.current
    local units, previous = ahead + cost, weight(s, s.previous)
    local function fits(units)
      local at = fades(s, s.window, previous, s.previous_start, room - units)
      return at > time and at > s.window * s.span and at or time
    end
    if units <= room then
      return fits(units)
    elseif units == 0 then
      return fades(s, s.window + 1, weight(s, s.current), s.start, limit)
    end
    -- A lone cost goes whole, and a queue fills this window first. If that is late, so is each that follows.
    room = ahead > 0 and max(0, room) or 0
    local start = room > 0 and is_late(s, fits(room)) and 1 or s.start
    local later = floor((units - room - 1) / limit)
    local full = later == 0 and weight(s, s.current + room) or limit
    return fades(s, s.window + 1 + later, full, start, limit - (units - room - later * limit))
  end

  return {
    take = take, due = due,
    start = function(s)
      s.window, s.previous, s.current, s.previous_start, s.start = floor(clock / s.span), 0, 0, 2, 2
    end,
    read = function(s, bytes, ends, _, was_late, is_late)
      local under = 0
      s.window, s.previous, s.current = unpack('>ddd', bytes)
      if ends > 24 then
        s.paused, under = unpack('>dd', bytes, 25)
      end
      s.limit, s.is_cut = under > 0 and under or s.limit, under == 0
      s.previous_start, s.start = 2 - (was_late or 1), 2 - (is_late or 1)
      if s.window * s.span > far_ahead + s.span then
        s.window, s.has_changed = floor(clock / s.span), true
      end
      roll(s, clock)
    end,
    write = function(s)
      -- A count that was cut is kept for as long as it would weigh under a larger limit.
      local later, count = s.current > 0 and 1 or 0, s.current > 0 and s.current or s.previous
      s.lasts = s.is_cut and fades(s, s.window + later, count, later > 0 and s.start or s.previous_start, 0) or nil
      local under = not s.is_cut and (s.previous > s.limit or s.current > s.limit) and s.limit or 0
      return pack('>ddddd', s.window, s.previous, s.current, s.paused, under), 0, 2 - s.previous_start, 2 - s.start
    end,
    convert = function(s, policy)
      local previous = clock < fades(s, s.window, s.previous, s.previous_start, 0) and s.previous or 0
      s.is_cut, s.limit = s.is_cut or max(previous, s.current) <= s.limit, policy.limit
      roll(s, clock)
    end,
    available = function(s, ahead)
      local previous = weight(s, s.previous)
      local halves = scaled(2 * previous, max(0, clock - s.window * s.span), s.span) + s.previous_start
      return max(0, s.limit - s.current - ahead - max(0, previous - floor(halves / 2)))
    end,
    charge = function(s, cost)
      s.is_cut = s.is_cut and s.current + cost <= s.limit
      take(s, clock, cost)
    end,
    refund = function(s, units, stamp)
      local count = ({ 'current', 'previous' })[stamp and s.window - floor(stamp / s.span) + 1 or 1]
      if count then
        s[count] = max(0, s[count] - units)
        roll(s, clock)
      end
    end,
  }
end

