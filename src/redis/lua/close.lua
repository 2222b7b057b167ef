    if pause > 0 then
      local shift = now - clock
      wait, rests_in, lasts = max(pause, wait + shift), max(pause, rests_in + shift), lasts + shift
      more_in, remaining = remaining > 0 and pause or max(pause, more_in + shift), 0
      note = op <= PEEK and taken == 0 and note > 0 and note + shift or note
    end
    if op == RESET then
      states[key], lifetimes[key] = false, 0
    elseif changed then
      if IS_FULL and not before then
        return redis.error_reply('OOM the server is at its maxmemory, and has no room for a new key')
      end
      if pause > 0 or under > 0 or tail ~= '' then
        after = after .. pack('>dd', pause > 0 and paused_until or 0, under) .. tail
      end
      states[key], lifetimes[key] = after, lasts > rests_in and lasts or rests_in
    end
    if op > PEEK and op ~= CHARGE then
      wait = 0
    end
    went, replied = taken > 0 and wait == 0, replied + 1
    replies[replied] = pack('>ddddddd', taken, wait, remaining, rests_in, more_in, pause, note)
    if untried > 0 then
      untried, all_fit = untried - 1, all_fit and wait == 0
      if untried == 0 and all_fit then
        next_order, replied = trial, replied_before
      end
    end
  end
end

-- A key idle equals an absent one. The grace covers rounding and a small backward step.
local GRACE_MS = 1000
for key, lifetime in pairs(lifetimes) do
  local saved
  if states[key] then
    saved = redis.pcall('SET', KEYS[key], states[key], 'PX', string.format('%d', lifetime / 1000 + GRACE_MS))
  else
    saved = redis.pcall('DEL', KEYS[key])
  end
  -- Other keys may have been written, so this has a code after which nothing is sent again.
  if type(saved) == 'table' and saved.err then
    return redis.error_reply('UNSAVED ' .. saved.err)
  end
end
return table.concat(replies, '', 1, replied)
