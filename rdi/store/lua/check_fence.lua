-- Runs between WATCH and MULTI. If the fence KEYS[1] is not at our epoch ARGV[1], touching it makes
-- EXEC fail, so the check needs no round trip of its own.
local epoch = redis.call('GET', KEYS[1])
if epoch == ARGV[1] then return 1 end
redis.call('DEL', KEYS[1])
redis.call('SET', KEYS[1], epoch or 0)
return 0
