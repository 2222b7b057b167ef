-- Gives an order its meaning, as `State::apply` does in Rust.

local function is_from_newcomer(operation)
  return operation == 'take'
    or operation == 'join'
    or operation == 'reserve'
    or operation == 'peek'
end

local function is_from_waiter(operation)
  return operation == 'turn'
    or operation == 'stand'
    or operation == 'pass'
    or operation == 'preview'
end

-- The function of `change.lua`, once an order has needed it.
local change

-- Carries out one order on `state`. Returns its reply, and the key's status after it.
local function apply(state, order)
  local policy = order.policy
  -- An idle key has no policy of its own, as an absent one has none.
  if state.own_policy ~= policy.own_policy and is_idle(state) then
    follow(state, policy)
  end

  local decide
  if is_from_newcomer(order.operation) then
    decide = decide_for_newcomer
  elseif is_from_waiter(order.operation) then
    decide = decide_for_waiter
  else
    change = change or make_change()
    return change(state, order)
  end

  if policy.mode == 'limited' then
    follow(state, policy)
  end
  state.idle_at = false
  if state.steps.hold then
    state.steps.hold(state, policy.process, order.details.held)
  end
  local reply = decide(state, order)
  return reply, status_of(state, policy.mode)
end

