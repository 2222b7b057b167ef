-- How a state goes over to the policy that an order comes with. `wire.lua` lists a policy's fields.

-- Takes `state` to `policy`. Even a refusal stores that, or its retry time would not hold.
local function adopt_policy(state, policy)
  local is_same = state.limit == policy.limit
    and state.count == policy.count
    and state.span == policy.span
    and state.days == policy.days
    and state.shift == policy.shift
  if not is_same then
    local convert = whole_algorithm(state).convert
    if convert then
      convert(state, policy)
    end
    state.limit = policy.limit
    state.has_changed = true
  end
  if state.own_policy ~= policy.own_policy then
    state.own_policy = policy.own_policy
    state.has_changed = true
  end
end

local function is_idle(state)
  if state.aside or state.places or state.paused_until > clock then
    return false
  end
  -- A sliding window's capped count may have faded under this limit, and yet weigh under another.
  if state.is_capped and state.algorithm.kept_until(state) > clock then
    return false
  end
  return state.algorithm.due(state, clock, 0, state.limit) <= clock
end

