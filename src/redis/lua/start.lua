-- The script is the files of this folder, which `script.rs` joins. Each algorithm mirrors its file in
-- `algorithm/`, and is a function that makes its steps, so a run builds only those that it uses.
--
-- Lua's numbers are doubles. All that are stored are whole and below 2^53, where sums and products are
-- exact, and so are the floor and the ceiling of a quotient. Times are microseconds since the Unix epoch.
local floor, ceil, min, max = math.floor, math.ceil, math.min, math.max
local pack, unpack = struct.pack, struct.unpack
local MAX_USE, NEVER = 2 ^ 52, 2 ^ 64

local time = redis.call('TIME')
local clock = time[1] * 1000000 + time[2]
-- What was written after this was written by a clock that was wrong, and is moved to the present.
local far_ahead = clock + 3600000000

-- Keeps `bytes` for a `lifetime`, since an idle key equals an absent one. The grace covers rounding and a small
-- step back. Other keys may have been written, so a failure has a code after which nothing is sent again.
local GRACE_MS, LONGEST_MS = 1000, 30 * 366 * 86400000
local function save(name, bytes, lifetime)
  local saved
  if lifetime > 0 then
    lifetime = lifetime / 1000
    saved = redis.pcall('SET', name, bytes, 'PX', string.format('%d', (lifetime < LONGEST_MS and lifetime or LONGEST_MS) + GRACE_MS))
  else
    saved = redis.pcall('DEL', name)
  end
  return saved ~= 0 and saved ~= 1 and saved.err and redis.error_reply('UNSAVED ' .. saved.err)
end

