-- The `log` has a time and units for each entry, from the oldest on, and `used` is their sum. It stays
-- text, since most orders touch only its two ends.
local function rolling_window()
  local ENTRY, MAX_EXACT, MAX_ENTRIES = 16, 32, 33

  local function take(s, time, cost)
    local log, slice, newest, units = s.log, s.limit > MAX_EXACT and ceil(s.span / 32) or 1, -1, 0
    time, cost = ceil(time / slice) * slice, min(cost, MAX_USE - s.used)
    if log ~= '' then
      newest, units = unpack('>dd', log, #log - ENTRY + 1)
    end
    if time <= newest then
      log, time = log:sub(1, -ENTRY - 1), newest
    elseif #log >= MAX_ENTRIES * ENTRY then
      -- The oldest joins the next, and so counts longer.
      local _, oldest, next_time, next_units, others = unpack('>dddd', log)
      log, units = pack('>dd', next_time, oldest + next_units) .. log:sub(others), 0
    else
      units = 0
    end
    s.log, s.used = log .. pack('>dd', time, units + cost), s.used + cost
  end

  return {
    take = take,
    start = function(s)
      s.log, s.used = '', 0
    end,
    read = function(s, bytes, ends)
      local paused, _, used, first = unpack('>ddd', bytes)
      while first < ends do
        local time, units = unpack('>dd', bytes, first)
        if time + s.span > clock then
          break
        end
        used, first = used - units, first + ENTRY
      end
      s.paused, s.used, s.log = paused, used, bytes:sub(first, ends)
      if used > 0 and unpack('>d', bytes, ends - ENTRY + 1) > far_ahead + s.span then
        s.log, s.has_changed = pack('>dd', clock, used), true
      end
    end,
    write = function(s)
      return pack('>ddd', s.paused, 0, s.used) .. s.log
    end,
    -- Each unit goes a period after the one that is a whole limit ahead of it.
    due = function(s, time, ahead, cost)
      local rounds = max(0, floor((ahead + cost - 1) / s.limit))
      local left, position, used_at, units = s.used + ahead + cost - (rounds + 1) * s.limit, 1, -s.span, 0
      while left > 0 do
        used_at, units, position = unpack('>dd', s.log, position)
        left = left - units
      end
      return max(time, used_at + s.span) + rounds * s.span
    end,
    available = function(s, ahead)
      return max(0, s.limit - s.used - ahead)
    end,
    charge = function(s, cost)
      take(s, clock, cost)
    end,
    -- A refund goes from the newest entry back, and a surplus from the first that its charge can be in.
    refund = function(s, units, stamp)
      local entries, total = {}, #s.log / ENTRY
      units = (not stamp or clock < stamp + s.span) and units or 0
      for step = 1, total do
        local index = stamp and step or total + 1 - step
        local time, had = unpack('>dd', s.log, (index - 1) * ENTRY + 1)
        local out = time >= (stamp or 0) and min(units, had) or 0
        entries[index], units, s.used = out < had and pack('>dd', time, had - out) or '', units - out, s.used - out
      end
      s.log = table.concat(entries)
    end,
  }
end

