-- Adds the steps of a bucket that most requests do not need. `bucket.lua` describes the state,
-- and `algorithm/aside.rs` gives the reasons for what is set aside.
local function add_bucket_changes(steps)
  local owed, falls_to, take = steps.owed, steps.falls_to, steps.take

  -- The debt above which the bucket is overdrawn. A leaky one lets nothing pass while it has any.
  function steps.allowed_debt(state)
    if steps.is_leaky then
      return 0
    end
    return state.limit
  end

  function steps.set_aside(state, amount)
    if amount.whole + amount.part > 0 then
      state.aside = amount
    else
      state.aside = nil
    end
  end

  -- What is still set aside at `time`. What a full bucket earns goes to pay for it.
  function steps.aside_at(state, time)
    if not state.aside then
      return { whole = 0, part = 0 }
    end
    local amount = amounts(state.span)
    local whole, part = scaled(max(0, time - state.at), state.count, state.span)
    local spilled = amount.of(whole - state.whole, part - state.part)
    return amount.minus(state.aside, spilled)
  end

  -- Sets aside what was stored as so many `whole` units, unless it has lapsed or been paid for.
  function steps.restore_aside(state, whole, lapses_at, extension)
    if clock >= lapses_at then
      return
    end
    state.aside = { whole = whole, part = 0 }
    state.aside_until = lapses_at
    state.fastest = 0
    if extension then
      state.aside.part = extension.aside_part
      state.fastest = extension.fastest
    end
    local unpaid = steps.aside_at(state, clock)
    if unpaid.whole + unpaid.part == 0 then
      state.aside = nil
    end
  end

  function steps.kept_until(state)
    local aside = state.aside
    if not aside then
      return nil
    end
    local paid_in = ceil((aside.whole * state.span + aside.part) / state.count)
    return min(state.aside_until, falls_to(state, state.at, 0) + paid_in)
  end

  -- Sets the debt as of `at`, but no lower than lets a pause end with one unit at most.
  function steps.set_debt(state, whole, part, at)
    state.whole = whole + floor(part / state.span)
    state.part = part % state.span
    state.at = at
    if state.whole < 0 then
      state.whole = 0
      state.part = 0
    end
    if state.paused_until > clock then
      state.whole, state.part, state.at = owed(state, state.paused_until)
      if not steps.is_leaky and state.whole < state.limit - 1 then
        state.whole = state.limit - 1
        state.part = 0
      end
    end
  end

  -- The units go first to what holds callers up. An overdraft is the exception: it stands for all
  -- that is owed, so what is set aside must fall first. Then in a pause neither may fall, since
  -- what is set aside may be the burst that the pause has taken away.
  local function refund_beside_aside(state, units)
    local minus = amounts(state.span).minus
    local whole, part, at = owed(state, resumes_at(state))
    local counted = { whole = whole, part = part }
    local aside = steps.aside_at(state, clock)
    local given = { whole = units, part = 0 }
    local is_overdrawn = falls_to(state, at, steps.allowed_debt(state)) ~= at
    if not is_overdrawn then
      aside = minus(aside, minus(given, counted))
      counted = minus(counted, given)
    elseif state.paused_until <= clock then
      counted = minus(counted, minus(given, aside))
      aside = minus(aside, given)
    end
    steps.set_aside(state, aside)
    steps.set_debt(state, counted.whole, counted.part, at)
  end

  function steps.refund(state, units)
    if state.aside then
      refund_beside_aside(state, units)
    else
      local whole, part, at = owed(state, clock)
      steps.set_debt(state, whole - units, part, at)
    end
  end

  function steps.charge(state, cost)
    take(state, clock, cost)
  end

  -- Without the charge, the bucket might have spilled all that it has earned since.
  function steps.undo(state, units, stamp)
    local earned, earned_part = scaled(max(0, clock - stamp), state.count, state.span)
    local most_owed = state.limit
    if steps.is_leaky then
      most_owed = units
    end
    if earned < units and falls_to(state, clock, most_owed) == clock then
      -- Taking nothing brings what is set aside up to date.
      take(state, clock, 0)
      local whole, part, at = owed(state, clock)
      steps.set_debt(state, whole - units + earned, part + earned_part, at)
    end
  end

  function steps.reserve(state, time, _, cost)
    take(state, time, cost)
    local idle_at = falls_to(state, time, 0)
    local rate = state.count / state.span
    return pack('>dd', idle_at, rate)
  end

  -- Only the last reservation can go back. Closing a gap before another one would give the next
  -- caller the same time as that one has.
  function steps.cancel(state, _, cost, receipt)
    local idle_at, rate = unpack('>dd', receipt)
    local is_last = rate == state.count / state.span and idle_at == falls_to(state, clock, 0)
    if is_last then
      -- Unlike a refund, this goes to the debt alone, since the reservation has set nothing aside.
      local whole, part, at = owed(state, clock)
      steps.set_debt(state, whole - cost, part, at)
    else
      steps.refund(state, 0)
    end
    return is_last
  end

  steps.convert = convert_bucket
end

