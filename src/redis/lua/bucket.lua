-- Makes the functions of a token bucket or a leaky bucket. Its state has:
--
-- span, count   A unit has `span` parts, and `count` parts are earned in a microsecond.
-- whole, part   The debt, in whole units and further parts.
-- at            The time as of which that is owed.
-- aside         The amount that a smaller policy has no room for, or nil. It holds nobody up, and
--               counts again under a larger policy.
-- aside_until   When that amount lapses.
-- fastest       The highest rate that it was owed under, in units a microsecond.
--
-- Only the functions in `bucket_changes.lua` set something aside, so they exist if `aside` does.
local function bucket(is_leaky)
  -- How long an amount stays set aside at the least.
  local ASIDE_KEPT_FOR = 600 * 1000000

  -- The whole units and the parts that are owed at `time`, and as of when. In a pause and after a
  -- step back of the clock, time stands still at `state.at`.
  local function owed(state, time)
    local at = state.at
    if time <= at then
      return state.whole, state.part, at
    end
    local earned, earned_part = scaled(time - at, state.count, state.span)
    local whole = state.whole - earned
    local part = state.part - earned_part
    if part < 0 then
      whole = whole - 1
      part = part + state.span
    end
    if whole < 0 then
      return 0, 0, time
    end
    return whole, part, time
  end

  -- When no more than `most` units are owed, from `time` on.
  local function falls_to(state, time, most)
    local whole, part, at = owed(state, time)
    if whole < most or (whole == most and part == 0) then
      return time
    end
    local micros, remainder = scaled(whole - most, state.span, state.count)
    return at + micros + ceil((remainder + part) / state.count)
  end

  local algorithm = {
    is_bucket = true,
    is_leaky = is_leaky,
    ASIDE_KEPT_FOR = ASIDE_KEPT_FOR,
    extension_fields = { 'whole', 'aside_part', 'fastest' },
    owed = owed,
    falls_to = falls_to,
    add_rare_functions = add_bucket_changes,
    -- These follow below. Naming them here saves growing the table.
    start = false, read = false, write = false, due = false, available = false, take = false,
  }

  function algorithm.start(state)
    state.whole = 0
    state.part = 0
    state.at = clock
  end

  function algorithm.read(state, bytes, length, extension)
    local at, debt, span, count, tail = unpack('>dddd', bytes)
    local aside = 0
    local aside_since = 0
    -- In format 1 the tail may be absent, or end after a limit of 0.
    if tail <= length then
      local limit, rest
      state.paused_until, limit, rest = unpack('>dd', bytes, tail)
      if limit > 0 then
        debt, aside, aside_since = unpack('>ddd', bytes, rest)
        state.limit = limit
      end
    end
    state.at = at
    state.span = span
    state.count = count
    state.part = debt % span
    state.whole = (debt - state.part) / span
    if extension then
      state.whole = state.whole + extension.whole
    end

    if at > far_ahead and at > state.paused_until then
      state.at = resumes_at(state)
      state.has_changed = true
    end
    if aside > 0 or (extension and extension.aside_part > 0) then
      whole_algorithm(state).restore_aside(state, aside, aside_since + ASIDE_KEPT_FOR, extension)
    end
  end

  function algorithm.write(state)
    local debt = state.whole * state.span + state.part
    local extension
    -- A debt that is too large to count in parts has its whole units in the extension.
    if debt >= 2 ^ 53 then
      debt = state.part
      extension = { whole = state.whole }
    end
    local aside = 0
    local aside_since = 0
    if state.aside then
      aside = state.aside.whole
      aside_since = state.aside_until - ASIDE_KEPT_FOR
      extension = extension or {}
      extension.aside_part = state.aside.part
      extension.fastest = state.fastest
    end
    local bytes = pack(
      '>ddddddddd',
      state.at, debt, state.span, state.count,
      state.paused_until, state.limit, debt, aside, aside_since
    )
    return bytes, extension
  end

  function algorithm.due(state, time, ahead, cost)
    if is_leaky then
      return falls_to(state, time, -ahead)
    end
    return falls_to(state, time, state.limit - cost - ahead)
  end

  if is_leaky then
    function algorithm.room(state, time, ahead, cost)
      return falls_to(state, time, state.limit - cost - ahead)
    end
  end

  function algorithm.available(state, ahead)
    local whole, part = owed(state, clock)
    local used = whole + ahead
    if part > 0 then
      used = used + 1
    end
    if used >= state.limit or (is_leaky and used > 0) then
      return 0
    end
    return state.limit - used
  end

  function algorithm.take(state, time, cost)
    if state.aside then
      algorithm.set_aside(state, algorithm.aside_at(state, time))
    end
    local whole, part, at = owed(state, time)
    whole = whole + cost
    if whole > MAX_USE then
      whole = MAX_USE
    end
    state.whole = whole
    state.part = part
    state.at = at
  end

  return algorithm
end

