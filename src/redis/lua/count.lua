-- Each process that has permits has an entry in `holders`: its number, when they lapse, and how many. It says
-- with each call how many it has, and calls every few seconds, so only those of one that has gone lapse.
local function count_permits()
  local ENTRY, LAPSE, RETRY = 24, 9000000, 1000000

  local function start(s)
    s.holders, s.used, s.lasts = {}, 0, nil
  end

  local function hold(s, process, held)
    local own = s.holders[process]
    s.used, s.lasts, s.process = s.used + held - (own and own.held or 0), clock + LAPSE, process
    s.holders[process], s.has_changed = { ends = s.lasts, held = held }, s.has_changed or held > 0 or own ~= nil
  end

  return {
    start = start, hold = hold,
    read = function(s, bytes, ends)
      start(s)
      for position = 1, ends, ENTRY do
        local process, lapses, held = unpack('>ddd', bytes, position)
        if clock < lapses and lapses < far_ahead then
          s.holders[process], s.used = { ends = lapses, held = held }, s.used + held
        end
      end
    end,
    write = function(s)
      local bytes = ''
      s.lasts = nil
      for process, holder in pairs(s.holders) do
        if holder.held > 0 then
          bytes, s.lasts = bytes .. pack('>ddd', process, holder.ends, holder.held), max(s.lasts or 0, holder.ends)
        end
      end
      return bytes
    end,
    due = function(s, time, ahead, cost)
      return s.used + ahead + cost <= s.limit and time or time + RETRY
    end,
    available = function(s, ahead)
      return max(0, s.limit - s.used - ahead)
    end,
    take = function(s, _, cost)
      hold(s, s.process, s.holders[s.process].held + cost)
    end,
  }
end

