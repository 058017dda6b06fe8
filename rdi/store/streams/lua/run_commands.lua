-- KEYS: meta, then the commands' keys. ARGV: token, and the commands as JSON arrays of words.
-- Each has a line of its own, by which a missing right is named.
local commands = {
  DEL = function(...) redis.call('DEL', ...) end,
  HSET = function(...) redis.call('HSET', ...) end,
  HDEL = function(...) redis.call('HDEL', ...) end,
  HINCRBY = function(...) redis.call('HINCRBY', ...) end,
  XADD = function(...) redis.call('XADD', ...) end,
  XTRIM = function(...) redis.call('XTRIM', ...) end,
}
for _, words in ipairs(cjson.decode(ARGV[2])) do commands[words[1]](unpack(words, 2)) end
return 1
