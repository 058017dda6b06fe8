-- KEYS: meta, stream, DLQ, counters, due, surplus, rejected rows. ARGV: token, group, consumer, first id to keep,
-- arrival time, counts (JSON), the batch's surplus of rows over entries, the rejected rows' fingerprints, the most
-- rows to count, fields a rejection, then the rejections' fields.
local stream, group, consumer = KEYS[2], ARGV[2], ARGV[3]
local pending = redis.pcall('XPENDING', stream, group, '-', '+', 1, consumer)
if pending.err and not string.find(pending.err, 'NOGROUP', 1, true) then
  return redis.error_reply(pending.err .. ' (XPENDING)')
end
if not pending.err then
  -- Older entries mean that a crash or failover undid our work, DLQ entries included: start over.
  local first = #pending > 0 and pending[1][1] or ARGV[4]
  if #redis.call('XRANGE', stream, '-', '(' .. first, 'COUNT', 1) > 0 then return false end
  if #pending == 0 then return 0 end -- done already; only the reply was lost
end

-- The DLQ goes first: if it fails, the script ends here with the entries still pending.
local width = tonumber(ARGV[10])
for at = 11, #ARGV, width do
  redis.call('XADD', KEYS[3], '*', unpack(ARGV, at, at + width - 1))
end
local counts = cjson.decode(ARGV[6])
for name, count in pairs(counts) do redis.call('HINCRBY', KEYS[4], name, count) end
if counts.rejected then
  count_rows(KEYS[4], KEYS[7], stream, ARGV[8], tonumber(ARGV[9]))
  if #ARGV == 10 then redis.call('HSET', KEYS[4], 'last_ignored', redis.call('HGET', KEYS[4], 'rejected')) end
end
redis.call('HSET', KEYS[4], 'last_arrival', ARGV[5])
if pending.err then return 0 end -- the stream was deleted, and one in its place is not ours to trim

-- The consumer holds this batch alone, so deleting it acknowledges the batch without naming each entry.
redis.call('XGROUP', 'DELCONSUMER', stream, group, consumer)
local length = redis.call('XLEN', stream)
local due = math.max(redis.call('HGET', KEYS[5], stream) or 0, length)
local trimmed = redis.call('XTRIM', stream, 'MINID', ARGV[4])
-- Only this script lowers a stream's expected count, so a stream shorter than its count has lost entries.
redis.call('HSET', KEYS[5], stream, due - trimmed)
if trimmed == length then
  redis.call('HDEL', KEYS[6], stream)
elseif ARGV[7] ~= '0' then
  redis.call('HINCRBY', KEYS[6], stream, -ARGV[7])
end
return trimmed
