-- Takes a bucket to another `policy`, having used as much. `algorithm/change.rs` gives the reasons.
local function convert_bucket(state, policy)
  local LONGEST = 9e14
  local algorithm = state.algorithm
  local amount = amounts(policy.span)
  local plus, minus, least = amount.plus, amount.minus, amount.least

  local function units(whole)
    return { whole = whole, part = 0 }
  end

  local function scaled_up(value, factor, divisor)
    local quotient, remainder = scaled(value, factor, divisor)
    if remainder > 0 then
      return quotient + 1
    end
    return quotient
  end

  local function in_new_parts(old)
    return amount.of(old.whole, scaled_up(old.part, policy.span, state.span))
  end

  -- What the new rate earns in the time that the old one takes to earn `whole` units and a `part`.
  local function earned_meanwhile(whole, part)
    local micros, remainder = scaled(whole, state.span, state.count)
    local parts_left = remainder + part
    micros = min(LONGEST, micros + floor(parts_left / state.count))
    local new_whole, new_part = scaled(micros, policy.count, policy.span)
    local in_last_micro = scaled_up(parts_left % state.count, policy.count, state.count)
    return amount.of(new_whole, new_part + in_last_micro)
  end

  -- How much of `all` that is used holds callers up under the new policy. `debt` did so under the
  -- old one, and is in the old parts.
  local function still_counted(debt, all)
    local counted = in_new_parts(debt)
    local room = units(policy.limit)
    local allowed = algorithm.allowed_debt(state)
    local within = least(counted, units(allowed))
    local overdraft = units(0)
    if debt.whole >= allowed then
      overdraft = least(earned_meanwhile(debt.whole - allowed, debt.part), minus(all, within))
    end
    if algorithm.is_leaky then
      return plus(overdraft, minus(least(counted, room), overdraft))
    end

    -- What was set aside fills the room that a larger burst adds, and takes none that was free.
    within = plus(within, minus(room, units(state.limit)))
    local has_a_unit = debt.whole + min(1, debt.part) < state.limit
    if has_a_unit and state.paused_until > clock then
      room = units(policy.limit - 1)
    end
    return least(plus(least(within, room), overdraft), all)
  end

  -- The highest rate, in units a microsecond, of the policies that the use was owed under.
  local function fastest_rate()
    local fastest = max(state.count / state.span, policy.count / policy.span)
    if state.aside then
      return max(state.fastest, fastest)
    end
    return fastest
  end

  -- What is set aside lapses once the fastest policy would have earned it back, beside all that
  -- the new one admits meanwhile.
  local function lapses_in(aside)
    local gain = state.fastest - policy.count / policy.span
    local earned_in = (aside.whole + aside.part / policy.span) / gain
    return max(algorithm.ASIDE_KEPT_FOR, min(LONGEST, ceil(earned_in)))
  end

  local whole, part, at = algorithm.owed(state, resumes_at(state))
  local debt = { whole = whole, part = part }
  local all = plus(in_new_parts(debt), in_new_parts(algorithm.aside_at(state, clock)))
  local counted = still_counted(debt, all)

  state.fastest = fastest_rate()
  state.count = policy.count
  state.span = policy.span
  state.limit = policy.limit
  algorithm.set_aside(state, minus(all, counted))
  if state.aside then
    state.aside_until = at + lapses_in(state.aside)
  end
  algorithm.set_debt(state, counted.whole, counted.part, at)
end

