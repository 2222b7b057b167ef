-- The script is the files of this folder, which `script/source.rs` joins. A call enters at
-- `plain.lua`, and at `run.lua` if that does not answer it. This file has what both need.
--
-- The files share one scope, in which Lua allows 200 locals. Lines that begin with `--` are dropped
-- before the script is sent, so a comment in long brackets would break it.
--
-- Lua's numbers are doubles. All that are stored are whole and below 2^53, where sums and products
-- are exact, and so are the floor and the ceiling of a quotient. Times are microseconds since the
-- Unix epoch.
--
-- Redis runs the script from the top on each call, which builds each function anew, and serves
-- nobody else meanwhile. So code that few calls need lies inside a function that makes it on
-- demand, and a constant that one function needs lies inside that function. It is slow to make a
-- table or to grow one, so some are reused, and `{ nil }` makes one with room for its first entry.
local floor, ceil, min, max = math.floor, math.ceil, math.min, math.max
local pack, unpack = struct.pack, struct.unpack

local server_time = redis.call('TIME')
-- The time of this run. It is the same for all its orders.
local clock = server_time[1] * 1000000 + server_time[2]

-- Stores `bytes` for a `lifetime`, after which the key is idle, and so equals an absent one.
-- Returns an error reply if that fails.
local function save(name, bytes, lifetime)
  -- The grace covers rounding, and a small step back of the clock.
  local GRACE_MS = 1000
  local LONGEST_MS = 30 * 366 * 86400000

  local result
  if lifetime > 0 then
    local millis = lifetime / 1000
    if millis > LONGEST_MS then
      millis = LONGEST_MS
    end
    result = redis.pcall('SET', name, bytes, 'PX', string.format('%d', millis + GRACE_MS))
  else
    result = redis.pcall('DEL', name)
  end
  local is_count_of_deleted = result == 0 or result == 1
  if not is_count_of_deleted and result.err then
    -- Other keys may have been written, so after this code the client sends nothing again.
    return redis.error_reply('UNSAVED ' .. result.err)
  end
end

