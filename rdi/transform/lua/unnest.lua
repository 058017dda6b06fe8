-- Removes from the map at path ARGV[1] of each of KEYS the child named ARGV[2] (quoted), or else every child.
local path, name = ARGV[1], ARGV[2]

local function unnest(key)
  local children = redis.call('EXISTS', key) == 1 and redis.call('JSON.OBJLEN', key, path)[1]
  if not children then return end

  if not name then
    redis.call('JSON.SET', key, path, '{}')
    children = 0
  elseif addressable(name) then
    children = children - redis.call('JSON.DEL', key, path .. '[' .. name .. ']')
  else
    local names, values = members(stored_at(path, key))
    if values[name] then children = children - 1 end
    values[name] = nil
    redis.call('JSON.SET', key, path, object(names, values))
  end
  if children > 0 then return end

  -- Children can outlive their parent, as tables are not ordered. The last one takes the shell with it.
  local text = stored_at('$', key)
  local at = text and find(text, '"', 1, true)
  while at do
    at = string_end(text, at) + 2
    if byte(text, at) ~= OPEN_OBJECT then return end
    at = find(text, '"', at, true)
  end
  redis.call('DEL', key)
end

for _, key in ipairs(KEYS) do unnest(key) end
return 1
