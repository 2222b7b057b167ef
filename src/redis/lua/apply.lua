-- The operations, by the numbers that `script.rs` gives them. `order.rs` says what each means.
local TAKE, JOIN, RESERVE, TURN, PASS, PEEK, STAND, PREVIEW = 1, 2, 3, 4, 5, 6, 7, 8
local LOOK, CHARGE, EXCESS, REFUND, SURPLUS, UNDO, PAUSE, CANCEL, RESET, EXPORT = 9, 10, 11, 12, 13, 14, 15, 16, 17, 18
-- A queue's place is kept until this long after its process should have asked again, which is within a second.
local GRACE, LOOK_AGAIN = 250000, 1000000
-- A waiter's age reaches the server late by some part of this. Two that came together would each seem the
-- later one at each call, and give way for ever, so a time that is this close does not replace the known one.
local JITTER = 50000

-- Each process with waiters has a place: the units `queued` there, those of its `first` waiter, and
-- `since` when that one waits. Nothing is charged for it.
local function place_of(s, process)
  s.places = s.places or {}
  for _, place in ipairs(s.places) do
    if place.process == process then
      return place
    end
  end
  s.places[#s.places + 1] = { process = process, ends = 0, since = clock, first = 0, queued = 0 }
  return s.places[#s.places]
end

-- All that waits or, for a waiter of `process`, the first waiters of the others that came before `since`.
local function queued(s, process, since)
  local units = 0
  for _, place in ipairs(s.places) do
    if not process then
      units = units + place.queued
    elseif place.process ~= process and place.since < since and place.queued > 0 then
      units = units + place.first
    end
  end
  return units
end

-- Returns the units taken, when the cost fits, and two numbers: a reservation's marks or, after a refusal,
-- when the queue has room and when the cost would fit if nobody else waited.
local function request(s, policy, op, cost, most, max_wait, ahead, age, late, least, highest)
  local steps, paused, process = s.steps, s.paused, policy.process
  local from = paused > clock and paused or clock
  local place, all = (op == TURN or op == STAND or (highest and s.places)) and place_of(s, process), 0
  if place then
    place.queued, s.has_changed = max(least, min(place.queued, highest or MAX_USE)), true
  end
  if s.places then
    all = queued(s)
  end
  local came, is_first = clock - age, ahead == 0
  if op >= TURN and op ~= PEEK then
    if s.places then
      local known = place_of(s, process).since
      came = known < came and came < known + JITTER and known or came
      ahead = ahead + queued(s, process, came)
    end
  else
    ahead = op == RESERVE and 0 or all
  end

  local since, due = late > 0 and steps.is_bucket and max(paused, clock - late) or from, NEVER
  if cost == 0 or policy.switch == 0 then
    due = cost == 0 and clock or from
  elseif not policy.switch and cost <= s.limit then
    due = steps.due(s, since, ahead, cost)
  end
  local goes = due <= clock and op <= PASS
  if op == TURN or op == STAND then
    place.ends = min(max(due, clock), clock + LOOK_AGAIN) + GRACE
    if is_first then
      place.since, place.first = came, goes and 0 or cost
    end
  end

  if goes then
    if most > cost then
      cost = policy.switch and most or min(most, steps.available(s, ahead))
    end
    if not policy.switch then
      steps.take(s, since < clock and steps.due(s, since, 0, cost) or clock, cost)
      s.has_changed = true
    end
    if op == TURN then
      place.queued = max(0, place.queued - cost)
    end
    return cost, clock, 0, 0
  elseif due == NEVER or policy.switch then
    return 0, due, 0, due
  end
  local room = steps.room and op <= RESERVE and steps.room(s, from, all, cost) or from
  if room == from and due - clock <= max_wait then
    if op == RESERVE then
      s.has_changed = true
      return cost, due, steps.reserve(s, from, due, cost)
    elseif op == JOIN then
      place = place_of(s, process)
      if place.queued == 0 then
        place.ends, place.since, place.first = clock + GRACE, clock, cost
      end
      place.queued, s.has_changed = place.queued + cost, true
    end
  end
  return 0, due, room > from and room or 0, ahead > 0 and steps.due(s, from, 0, cost) or due
end

-- An operation that is no request. Returns the units that a cancel has given back.
local function change(s, op, units, stamp, mark, other_mark)
  local steps = s.steps
  s.has_changed = true
  if op == CHARGE or op == EXCESS then
    steps.charge(s, units)
  elseif op == PAUSE then
    s.paused = max(s.paused, clock + units)
    -- A bucket then owes what lets it resume with one unit.
    steps.refund(s, 0)
  elseif op == RESET then
    s.paused, s.aside, s.lasts, s.is_debt = 0, nil, nil, false
    steps.start(s)
  elseif op == CANCEL then
    return clock < stamp and steps.cancel(s, stamp, units, mark, other_mark) and units or 0
  else
    (op == UNDO and steps.undo or steps.refund)(s, units, op ~= REFUND and stamp)
  end
  return 0
end

-- What remains, when more does, and when all does.
local function status(s, switch)
  local steps, from, ahead = s.steps, s.paused > clock and s.paused or clock, s.places and queued(s) or 0
  if switch then
    return switch == 0 and from == clock and NEVER or 0, switch == 0 and from or clock, from
  end
  local limit, remaining, idle_at = s.limit, from == clock and steps.available(s, ahead) or 0, steps.due(s, from, ahead, s.limit)
  s.idle_at = ahead == 0 and idle_at
  if remaining + 1 >= limit then
    return remaining, remaining < limit and idle_at or clock, idle_at
  end
  return remaining, steps.due(s, from, ahead, remaining + 1), idle_at
end

