-- Removes from the map at path ARGV[1] of KEYS[1] the child named ARGV[2] (quoted), or else every child.
local key, path, name = KEYS[1], ARGV[1], ARGV[2]
local kind = redis.call('JSON.TYPE', key, path)
if not kind or kind[1] ~= 'object' then return 0 end

if not name then
  redis.call('JSON.SET', key, path, '{}')
elseif addressable(name) then
  redis.call('JSON.DEL', key, path .. '[' .. name .. ']')
else
  local names, values = members(stored_at(path))
  values[name] = nil
  redis.call('JSON.SET', key, path, object(names, values))
end

-- Children can outlive their parent, as tables are not ordered. The last one takes the shell with it.
local function hollow(text)
  local names, values = members(text)
  for _, each in ipairs(names) do
    if not hollow(values[each]) then return false end
  end
  return is_object(text)
end

if redis.call('EXISTS', key) == 1 and redis.call('JSON.OBJLEN', key, path)[1] == 0 and hollow(stored_at('$')) then
  redis.call('DEL', key)
end
return 1
