-- Only the last in line may leave, and only before it is due.
local state = 'c' .. (#ARGV[1] - 8) / 2
local due, before, after = struct.unpack('>d' .. state .. state, ARGV[1])
if now < due and redis.call('GET', KEYS[1]) == after then
  redis.call('SET', KEYS[1], before, 'KEEPTTL')
  return 1
end
return 0
