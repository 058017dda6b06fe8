-- The text of the value to which the quoted `names`, parted by tabs, lead in a document.
local function stored_under(names, key)
  if addressable(names) then return stored_at('$[' .. string.gsub(names, '\t', '][') .. ']', key) end
  local text = stored_at('$', key)
  for name in string.gmatch(names, '[^\t]+') do
    local _, values = members(text)
    text = values[name]
  end
  return text
end
