-- RedisJSON does not unescape the names in a path, and drops their leading spaces.
local function addressable(name)
  return not string.find(name, '\\', 1, true) and not string.find(name, '" ', 1, true)
end
