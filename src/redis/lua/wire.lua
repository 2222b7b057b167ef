-- Turns the script's arguments into tables, and replies into bytes. `script/mod.rs` has the layout.

-- The policies that have been read, by their index in ARGV.
local policies = {}

-- A policy has the fields of `PolicyArgument` in `program/argument.rs`, and its algorithm's `steps`.
local function read_policy(index)
  local bytes = ARGV[index]
  local limit, count, span, days, shift, process, is_own, is_limiter_off, algorithm, mode, text =
    unpack('>ddddddBBss', bytes)
  local steps
  if algorithm == 'token' or algorithm == 'leaky' then
    steps = bucket(algorithm == 'leaky')
  elseif algorithm == 'fixed' or algorithm == 'calendar' then
    steps = fixed_window(algorithm == 'calendar')
  elseif algorithm == 'first' then
    steps = first_window()
  elseif algorithm == 'sliding' then
    steps = sliding_window()
  elseif algorithm == 'rolling' then
    steps = rolling_window()
  elseif algorithm == 'permits' then
    steps = permits()
  end
  policies[index] = {
    steps = steps,
    mode = mode,
    limit = limit,
    count = count,
    span = span,
    days = days,
    shift = shift,
    process = process,
    is_own = is_own == 1,
    is_limiter_off = is_limiter_off == 1,
    own_policy = bytes:sub(text),
  }
  return policies[index]
end

-- The terms of a request that has only a cost. They are the fields of `Request` in `order.rs`.
local NO_TERMS = { most = 0, max_wait = 0, ahead = 0, age = 0, late = 0, held = 0, least_queued = 0 }

-- Reads what the order's operation has beside a cost. Returns the position after it.
local function read_details(order, input, position)
  local operation = order.operation
  if operation == 'look' then
    order.most_queued, position = unpack('>d', input, position)
  elseif operation == 'surplus' or operation == 'undo' then
    order.stamp, position = unpack('>d', input, position)
  elseif operation == 'cancel' then
    order.due, order.receipt, position = unpack('>dc16', input, position)
  else
    local most, max_wait, ahead, age, late, held, least_queued, has_most_queued
    most, max_wait, ahead, age, late, held, least_queued, has_most_queued, position =
      unpack('>dddddddB', input, position)
    order.terms = {
      most = most,
      max_wait = max_wait,
      ahead = ahead,
      age = age,
      late = late,
      held = held,
      least_queued = least_queued,
    }
    if has_most_queued == 1 then
      order.terms.most_queued, position = unpack('>d', input, position)
    end
  end
  return position
end

-- Returns the order at `position`, and the position after it. An order has:
--
-- operation  What to do, such as 'take' or 'refund'.
-- cost       The units to do it with. For a pause, it is the microseconds.
-- key        The index of the key's name in KEYS.
-- policy     The policy that it comes with.
-- terms      What a request has beside its cost.
--
-- Only some orders have these:
--
-- old_name      The name that the key had in format 1.
-- inherited     The bytes that were under that name, on another server.
-- most_queued   For a look: the most that the queue of this process holds.
-- stamp         For a surplus or an undo: the time of the charge.
-- due, receipt  For a cancel: those of the reservation.
local function read_order(input, position)
  local operation, cost, key, policy, old_key, inherited, has_details, after =
    unpack('>sdBBBBB', input, position)
  local order = {
    operation = operation,
    cost = cost,
    key = key,
    policy = policies[policy] or read_policy(policy),
    terms = NO_TERMS,
  }
  if old_key > 0 then
    order.old_name = KEYS[old_key]
  elseif inherited > 0 then
    order.inherited = ARGV[inherited]
  end
  if has_details == 1 then
    after = read_details(order, input, after)
  end
  return order, after
end

-- The bytes of a reply and of a status. A reply has:
--
-- taken  The units that were taken, or that a cancel has given back.
-- due    When the cost fits. After a charge, it is when the debt is cleared.
--
-- It may have one of these too:
--
-- due_alone, room_at  For a request that took nothing: when its cost would fit if nobody else
--                     waited, and when a leaky bucket's queue has room for it.
-- receipt             For a reservation: what its algorithm needs to cancel it.
-- text                The bytes of an export, or the key's own policy if that has answered a look.
local function write_reply(reply, status)
  local NOTHING, NOT_TAKEN, RECEIPT, TEXT = 0, 1, 2, 3
  local ending = NOTHING
  local ending_bytes = ''
  if reply.due_alone then
    ending = NOT_TAKEN
    ending_bytes = pack('>dd', reply.due_alone, reply.room_at)
  elseif reply.receipt then
    ending = RECEIPT
    ending_bytes = reply.receipt
  elseif reply.text then
    ending = TEXT
    ending_bytes = pack('>d', #reply.text) .. reply.text
  end
  return pack(
    '>ddddddB',
    reply.taken, reply.due,
    status.remaining, status.more_at, status.idle_at, status.paused_until,
    ending
  ) .. ending_bytes
end

