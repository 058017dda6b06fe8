-- Replaces the document KEYS[1] but keeps what is stored for unsent values. ARGV[1] is the text up to the first
-- of those. Each has two more arguments: the quoted names that lead to it, parted by tabs, and the text after it.
local text = ARGV[1]
for at = 2, #ARGV, 2 do
  local stored, rest = stored_under(ARGV[at]), ARGV[at + 1]
  if not stored then -- the member goes, and a comma with it
    text = sub(text, 1, -#string.match(ARGV[at], '[^\t]+$') - 2)
    if byte(text, -1) == COMMA then text = sub(text, 1, -2)
    elseif byte(rest) == COMMA then rest = sub(rest, 2) end
  end
  text = text .. (stored or '') .. rest
end
return set_json(KEYS[1], '$', text)
