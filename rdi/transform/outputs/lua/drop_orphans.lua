-- Owners do not outlast a key that has expired or was removed by hand.
if redis.call('EXISTS', key) == 0 then redis.call('UNLINK', owners) end
