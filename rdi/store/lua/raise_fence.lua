-- Sets the fence KEYS[1] to the epoch ARGV[1], unless a later owner has been here.
if tonumber(redis.call('GET', KEYS[1]) or 0) > tonumber(ARGV[1]) then return false end
redis.call('DEL', KEYS[1]) -- a first write lets the next one through when memory is full
return redis.call('SET', KEYS[1], ARGV[1])
