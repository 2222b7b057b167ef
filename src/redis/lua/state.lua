-- A key's state and its bytes. `docs/internals/formats.md` has the format.
local PLACE, MAX_PLACES = 40, 255

-- The state in `bytes`, or an idle one. What those do not say is taken from `policy`.
local function read(bytes, policy)
  local s = {
    steps = policy.steps, limit = policy.limit, count = policy.count, span = policy.span, days = policy.days,
    shift = policy.shift, own = '', paused = 0, has_changed = false, idle_at = false,
  }
  if not bytes then
    s.own, s.is_new = policy.own, true
    s.steps.start(s)
  elseif #bytes % 8 == 2 then
    local places, words = bytes:byte(-2, -1)
    local ends = #bytes - 2 - 8 * words - PLACE * places - 32
    local limit, a, b, c, next = unpack('>dddd', bytes, ends + 1)
    for _ = 1, places do
      local place = {}
      place.process, place.ends, place.since, place.first, place.queued, next = unpack('>ddddd', bytes, next)
      if clock < place.ends and place.ends < far_ahead then
        s.places = s.places or {}
        s.places[#s.places + 1] = place
      end
    end
    s.limit, s.own = limit, words > 0 and bytes:sub(next, -3) or ''
    s.steps.read(s, bytes, ends, a, b, c)
  else
    s.steps.read(s, bytes, #bytes)
  end
  return s
end

-- The bytes of `s`, and until when they say anything.
local function write(s)
  local bytes, a, b, c = s.steps.write(s)
  local lasts = s.idle_at or s.steps.due(s, max(clock, s.paused), 0, s.limit)
  lasts = s.lasts and max(s.lasts, lasts) or lasts
  if not s.places and s.own == '' then
    return a and bytes .. pack('>ddddxx', s.limit, a, b or 0, c or 0) or bytes, lasts
  end
  local places, count = '', 0
  for _, place in ipairs(s.places or {}) do
    if place.queued > 0 and count < MAX_PLACES then
      places = places .. pack('>ddddd', place.process, place.ends, place.since, place.first, place.queued)
      count, lasts = count + 1, max(lasts, place.ends)
    end
  end
  return bytes .. pack('>dddd', s.limit, a or 0, b or 0, c or 0) .. places .. s.own .. string.char(count, #s.own / 8), lasts
end

local function is_idle(s)
  return not (s.aside or s.places) and s.paused <= clock and s.steps.due(s, clock, 0, s.limit) <= clock
end

-- Takes `s` to `policy`. Even a refusal stores that, or its retry time would not hold.
local function follow(s, policy)
  if s.limit ~= policy.limit or s.count ~= policy.count or s.span ~= policy.span
    or s.days ~= policy.days or s.shift ~= policy.shift then
    if s.steps.convert then
      s.steps.convert(s, policy)
    end
    s.limit, s.has_changed = policy.limit, true
  end
  if s.own ~= policy.own then
    s.own, s.has_changed = policy.own, true
  end
end

