-- Removes from the map at path ARGV[1] of KEYS[1] the child named ARGV[2] (quoted), or else every child.
local key, path, name = KEYS[1], ARGV[1], ARGV[2]
local children = redis.call('EXISTS', key) == 1 and redis.call('JSON.OBJLEN', key, path)[1]
if not children then return 0 end

if not name then
  redis.call('JSON.SET', key, path, '{}')
  children = 0
elseif addressable(name) then
  children = children - redis.call('JSON.DEL', key, path .. '[' .. name .. ']')
else
  local names, values = members(stored_at(path))
  if values[name] then children = children - 1 end
  values[name] = nil
  redis.call('JSON.SET', key, path, object(names, values))
end
if children > 0 then return 1 end

-- Children can outlive their parent, as tables are not ordered. The last one takes the shell with it.
local text = stored_at('$')
local at = text and find(text, '"', 1, true)
while at do
  at = string_end(text, at) + 2
  if byte(text, at) ~= OPEN_OBJECT then return 1 end
  at = find(text, '"', at, true)
end
redis.call('DEL', key)
return 1
