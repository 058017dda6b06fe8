-- Replaces the document KEYS[1] by ARGV[1], in which a bare ? stands for the value stored there.
local function fill(new, stored)
  if new == '?' then return stored end
  if not is_object(new) or not find(new, ':?', 1, true) then return new end
  local names, values = members(new)
  local _, old = members(stored)
  for _, name in ipairs(names) do values[name] = fill(values[name], old[name]) end
  return object(names, values)
end

return redis.call('JSON.SET', KEYS[1], '$', fill(ARGV[1], stored_at('$')))
