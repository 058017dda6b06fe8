-- Gives KEYS[1] a life of ARGV[2] seconds, or none, unless its type is not ARGV[1]:
-- then the write before this one failed, and the key is someone else's.
if redis.call('TYPE', KEYS[1]).ok ~= ARGV[1] then return 0 end
if ARGV[2] then return redis.call('EXPIRE', KEYS[1], ARGV[2]) end
return redis.call('PERSIST', KEYS[1])
