-- Loads the states of a run's keys from Redis, and stores them. Nothing is written before the end
-- of the run, so an order that fails has changed nothing, for any key.

-- The states that have been loaded, by the index of their name in KEYS.
local states = {}
-- The old names whose values have moved to new ones.
local moved = {}

-- A key that is absent takes what it has under its old name, or what it has inherited from there.
local function load_state(order)
  local bytes = redis.call('GET', KEYS[order.key])
  local earlier
  if not bytes and order.old_name then
    earlier = redis.call('GET', order.old_name)
    if earlier then
      table.insert(moved, order.old_name)
    end
  elseif not bytes then
    earlier = order.inherited
  end
  local state = read_state(bytes or earlier, order.policy)
  if earlier then
    state.has_changed = true
  end
  states[order.key] = state
  return state
end

-- Stores the states that have changed. Returns an error reply if that fails.
local function save_states()
  -- All values are made first, so that a full server refuses the run before anything is written.
  local values = {}
  for key, state in pairs(states) do
    if state.has_changed then
      local bytes, expires_at = write_state(state)
      local is_needed = expires_at > clock
      if IS_FULL and state.is_new and is_needed then
        return redis.error_reply('OOM the server is at its maxmemory, and has no room for a new key')
      end
      if is_needed or not state.is_new then
        values[key] = { bytes = bytes, lifetime = expires_at - clock }
      end
    end
  end
  for key, value in pairs(values) do
    local failure = save(KEYS[key], value.bytes, value.lifetime)
    if failure then
      return failure
    end
  end
  for index = 1, #moved do
    redis.pcall('DEL', moved[index])
  end
end

