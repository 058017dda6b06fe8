-- Gives a table's counters, and its DLQ's length and last id, as of one moment. KEYS: counters, DLQ.
local last = redis.call('XREVRANGE', KEYS[2], '+', '-', 'COUNT', 1)[1]
return {redis.call('HGETALL', KEYS[1]), redis.call('XLEN', KEYS[2]), last and last[1] or ''}
