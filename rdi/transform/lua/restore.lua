-- Starts KEYS[1] from the value held in KEYS[2]. That stays, as a replay may delete KEYS[1] again.
if redis.call('COPY', KEYS[2], KEYS[1]) == 1 then redis.call('PERSIST', KEYS[1]) end
if redis.call('EXISTS', KEYS[1]) == 1 then return 1 end
return redis.error_reply('ERR the row changed its key, and a large value is neither in the event nor in ' ..
  'the old key; the other fields were written')
