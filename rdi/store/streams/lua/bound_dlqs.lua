-- Drops the oldest records of a DLQ that is too long, and of the largest while all together are too large.
-- Rows that were read go before any change, which may be the only copy of what a stream or an archive missed.
-- KEYS: meta, DLQ sizes, then each DLQ and its counters. ARGV: token, records a DLQ, bytes in all.
-- Gives whether it is done, and the DLQs that have a size but are not among KEYS.
local most_records, most_bytes = tonumber(ARGV[2]), tonumber(ARGV[3])
local budget = 8 * 2 ^ 20 -- bytes to read in one call, as the server does nothing else meanwhile

-- The id and bytes of the record that follows an id, and whether it is of a row that was read.
local function record_after(queue, id)
  local record = redis.call('XRANGE', queue.key, '(' .. id, '+', 'COUNT', 1)[1]
  if not record then return end
  local fields, bytes, is_read = record[2], 0, false
  for at = 1, #fields, 2 do
    bytes = bytes + #fields[at] + #fields[at + 1]
    is_read = is_read or (fields[at] == 'opcode' and fields[at + 1] == 'r')
  end
  budget = budget - bytes - #KEYS
  return record[1], bytes, is_read
end

local function save(queue)
  if queue.length == 0 then return redis.call('HDEL', KEYS[2], queue.key) end
  local size = string.format('%d %d %s %s', queue.length, queue.bytes, queue.last, queue.searched)
  redis.call('HSET', KEYS[2], queue.key, size)
end

-- Adds the records that are not in the stored size yet, whoever wrote them. False if the budget ran out.
local function measure(queue)
  while budget > 0 do
    local id, bytes = record_after(queue, queue.last)
    if id then
      queue.length, queue.bytes, queue.last = queue.length + 1, queue.bytes + bytes, id
    elseif queue.length == redis.call('XLEN', queue.key) then
      return true
    else -- somebody else has removed records
      queue.length, queue.bytes, queue.last, queue.searched = 0, 0, '0', '0'
    end
    queue.has_changed = true
  end
  return false
end

local function count_drop(queue, bytes)
  queue.length, queue.bytes, queue.has_changed = queue.length - 1, queue.bytes - bytes, true
  redis.call('HINCRBY', queue.counters, 'dlq_dropped', 1)
end

local function drop_oldest(queue)
  local _, bytes = record_after(queue, '0')
  redis.call('XTRIM', queue.key, 'MAXLEN', queue.length - 1)
  count_drop(queue, bytes)
end

-- Up to the id `searched`, a queue holds only changes.
local function may_hold_reads(queue) return queue.searched ~= queue.last end

-- Drops the next record if it is of a row that was read, and else moves past it.
local function search_on(queue)
  local id, bytes, is_read = record_after(queue, queue.searched)
  if not is_read then
    queue.searched, queue.has_changed = id or queue.last, true
    return
  end
  redis.call('XDEL', queue.key, id)
  count_drop(queue, bytes)
  if queue.searched ~= '0' then -- older records stay, so the queue's length no longer tells of the loss
    redis.call('HSET', queue.counters, 'last_displaced', redis.call('HGET', queue.counters, 'rejected') or 0)
  end
end

local function larger(one, other) return one and one.bytes >= other.bytes and one or other end

local function bound(queues)
  for _, queue in ipairs(queues) do
    if not measure(queue) then return false end
  end
  while budget > 0 do
    local total, largest, largest_with_reads, too_long = 0, nil, nil, nil
    for _, queue in ipairs(queues) do
      total = total + queue.bytes
      largest = larger(largest, queue)
      if may_hold_reads(queue) then largest_with_reads = larger(largest_with_reads, queue) end
      if queue.length > most_records then too_long = queue end
    end
    if not too_long and total <= most_bytes then return true end
    local queue = too_long or largest_with_reads or largest
    if may_hold_reads(queue) then search_on(queue) else drop_oldest(queue) end
  end
  return false
end

local sizes, stored = {}, redis.call('HGETALL', KEYS[2])
for at = 1, #stored, 2 do sizes[stored[at]] = stored[at + 1] end
local queues, unnamed = {}, {}
for at = 3, #KEYS, 2 do
  local key = KEYS[at]
  if redis.call('TYPE', key).ok == 'stream' then
    local length, bytes, last, searched = string.match(sizes[key] or '0 0 0', '(%d+) (%d+) (%S+) ?(%S*)')
    queues[#queues + 1] = {
      key = key, counters = KEYS[at + 1], length = tonumber(length), bytes = tonumber(bytes), last = last,
      searched = searched ~= '' and searched or '0',
    }
  elseif sizes[key] then
    redis.call('HDEL', KEYS[2], key)
  end
  sizes[key] = nil
end
for key in pairs(sizes) do unnamed[#unnamed + 1] = key end

local is_done = #unnamed == 0 and bound(queues)
for _, queue in ipairs(queues) do
  if queue.has_changed then save(queue) end
end
return {is_done and 1 or 0, unnamed}
