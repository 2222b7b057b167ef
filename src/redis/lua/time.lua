#!lua
-- The first line marks a script as one that may write, so a replica refuses it before it runs.
-- Lua's numbers are doubles. Every value in these scripts is a whole number below 2^53, where sums
-- and products are exact, and so are the floor and the ceiling of a quotient.
local floor, ceil, min, max = math.floor, math.ceil, math.min, math.max
local time = redis.call('TIME')
-- Microseconds since the Unix epoch.
local now = time[1] * 1000000 + time[2]
