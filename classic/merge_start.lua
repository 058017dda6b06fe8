-- JSON.MERGE does the work, and the nulls follow: ARGV[1] has stand-ins for them, and the other arguments
-- are their paths. The script goes on past here only before RedisJSON 2.6, or if a path would not work.
local key = KEYS[1]

local has_paths = true
for at = 2, #ARGV do has_paths = has_paths and addressable(ARGV[at]) end
if has_paths and not redis.pcall('JSON.MERGE', key, '$', ARGV[1]).err then
  for at = 2, #ARGV do redis.call('JSON.SET', key, ARGV[at], 'null') end
  return 1
end
