-- Starts KEYS[1] from the value held in KEYS[2], which becomes a mark (a set) that it was used.
local held = redis.call('TYPE', KEYS[2]).ok
if held ~= 'none' and held ~= 'set' then
  if redis.call('RENAMENX', KEYS[2], KEYS[1]) == 1 then redis.call('PERSIST', KEYS[1]) end
  redis.call('DEL', KEYS[2])
  redis.call('SADD', KEYS[2], 'used')
  redis.call('EXPIRE', KEYS[2], ARGV[1])
end
if redis.call('EXISTS', KEYS[1]) == 1 then return 1 end
return redis.error_reply('ERR the row changed its key, and a large value is neither in the event nor in ' ..
  'the old key; the other fields were written')
