-- Counts a table's distinct rejected rows, up to `most`, by their keys' fingerprints of 12 digits each.
-- Among the counters it keeps `rows`; `rows_records`, the records that went into that; and `rows_since`, the
-- value of `rejected_before_reset` at which it began. Once that value has moved, the count begins anew.
local function count_rows(counters, store, stream, fingerprints, most)
  local settled, since, records =
    unpack(redis.call('HMGET', counters, 'rejected_before_reset', 'rows_since', 'rows_records'))
  settled = settled or '0'
  local known = since == settled and redis.call('HGET', store, stream) or ''
  local rows, seen, added = #known / 12, {}, {}
  records = known == '' and 0 or tonumber(records)
  for at = 1, #known, 12 do seen[known:sub(at, at + 11)] = true end
  for at = 1, #fingerprints, 12 do
    local row = fingerprints:sub(at, at + 11)
    if not seen[row] and rows < most then seen[row], added[#added + 1], rows = true, row, rows + 1 end
    if seen[row] then records = records + 1 end
  end
  if known == '' or #added > 0 then redis.call('HSET', store, stream, known .. table.concat(added)) end
  redis.call('HSET', counters, 'rows', rows, 'rows_records', records, 'rows_since', settled)
end
