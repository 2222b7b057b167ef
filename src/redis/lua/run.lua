-- ARGV[1] has the orders, and the rest their policies and the bytes that keys inherit. Nothing is written
-- before the end, so an order that fails has changed nothing, for any key.
local input, position, replies, replied = ARGV[1], 2, { pack('>d', clock) }, 1
local policies, states, moved = {}, {}, {}

local function policy_at(index)
  local bytes = ARGV[index]
  local kind, switch, is_named, is_off, limit, count, span, days, shift, process, text = unpack('>BBBBdddddd', bytes)
  local make = select(kind, bucket, bucket, fixed_window, fixed_window, first_window, sliding_window, rolling_window, count_permits)
  policies[index] = {
    steps = make(kind == 2 or kind == 4), switch = select(switch + 1, false, 0, NEVER), is_named = is_named == 1,
    -- Under a key's own policy, whether the limiter's is a switch.
    is_off = is_off == 1,
    limit = limit, count = count, span = span, days = days, shift = shift, process = process, own = bytes:sub(text),
  }
  return policies[index]
end

-- A key that is absent takes what it has under its `old` name, or what it has `inherited` from there.
local function state_of(key, policy, old, inherited)
  local bytes = redis.call('GET', KEYS[key])
  local earlier = not bytes and (old > 0 and redis.call('GET', KEYS[old]) or ARGV[inherited])
  local s = read(bytes or earlier, policy)
  if earlier then
    s.has_changed, moved[#moved + 1] = true, KEYS[old]
  end
  states[key] = s
  return s
end

local function copy(s)
  local other = {}
  for field, value in pairs(s) do
    other[field] = value
  end
  return other
end

-- Carries out one order. Returns whether it could go now, and its reply.
local function apply(s, policy, op, cost, a, b, c, d, e, f, g, h)
  local switch, text, taken, due, mark, other_mark = policy.switch, '', 0, clock, 0, 0
  -- An idle key has no policy of its own, as an absent one has none.
  if s.own ~= policy.own and is_idle(s) then
    follow(s, policy)
  end
  if op == LOOK or (op == CHARGE and cost == 0) then
    if a and s.places then
      local place = place_of(s, policy.process)
      place.queued = min(place.queued, a)
    end
    -- A look that names no policy sees the key's own.
    s = copy(s)
    if s.own ~= '' and not policy.is_named then
      switch, text = false, s.own
    elseif not switch then
      follow(s, policy)
    end
  elseif op <= CHARGE and not switch then
    follow(s, policy)
  elseif op > CHARGE and s.own ~= '' then
    switch = false
  elseif op > CHARGE and policy.is_named then
    switch = policy.is_off and NEVER
  end
  s.idle_at = false
  if op < LOOK then
    if s.steps.hold then
      s.steps.hold(s, policy.process, h or 0)
    end
    taken, due, mark, other_mark = request(s, policy, op, cost, a or cost, b or 0, c or 0, d or 0, e or 0, f or 0, g and g >= 0 and g)
  elseif op > LOOK and (cost > 0 or op == RESET) and not (switch and (op == CHARGE or op == REFUND or op == CANCEL or (op == EXCESS and a))) then
    taken = change(s, op, cost, a, b, c)
  end
  if op == CHARGE then
    local from = max(clock, s.paused)
    due = switch and from + switch or s.steps.due(s, from, s.places and queued(s) or 0, 0)
  end
  local remaining, more_at, idle_at = status(s, switch)
  local reply = pack('>ddddddddd', taken, due, remaining, more_at, idle_at, s.paused, mark, other_mark, #text)
  return due <= clock, text == '' and reply or reply .. text
end

-- Joint orders run first as a trial that takes nothing, and again if all of them fit. Others that `follow`
-- run only if the one before has fitted.
local trial, replied_before, untried, all_fit = 0, 0, 0, false
while position <= #input do
  local key, op, index, old, inherited, follows, parts, has_more, cost, next = unpack('>BBBBBBBBd', input, position)
  local a, b, c, d, e, f, g, h
  if has_more == 1 then
    a, b, c, d, e, f, g, h, next = unpack('>dddddddd', input, next)
  end
  if parts > 1 and trial ~= position then
    trial, replied_before, untried, all_fit = position, replied, parts, true
  end
  position = next
  if op == EXPORT then
    local bytes = redis.call('GET', KEYS[key]) or ''
    replied = replied + 1
    replies[replied] = pack('>ddddddddd', 0, 0, 0, 0, 0, 0, 0, 0, #bytes) .. bytes
  elseif follows == 0 or all_fit then
    local policy = policies[index] or policy_at(index)
    local s = states[key] or state_of(key, policy, old, inherited)
    if untried > 0 and op <= PASS then
      op = op == PASS and PREVIEW or PEEK
    end
    local fits, reply = apply(s, policy, op, cost, a, b, c, d, e, f, g, h)
    replied, all_fit = replied + 1, fits and (all_fit or untried == 0)
    replies[replied] = reply
    if untried == 1 and all_fit then
      position, replied = trial, replied_before
    end
    untried = untried > 0 and untried - 1 or 0
  end
end

local writes = {}
for key, s in pairs(states) do
  if s.has_changed then
    s.bytes, s.lasts = write(s)
    if IS_FULL and s.is_new and s.lasts > clock then
      return redis.error_reply('OOM the server is at its maxmemory, and has no room for a new key')
    end
    writes[key] = (s.lasts > clock or not s.is_new) and s or nil
  end
end
for key, s in pairs(writes) do
  local failure = save(KEYS[key], s.bytes, s.lasts - clock)
  if failure then
    return failure
  end
end
for _, name in ipairs(moved) do
  redis.pcall('DEL', name)
end
return table.concat(replies, '', 1, replied)
