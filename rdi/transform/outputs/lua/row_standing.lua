-- Tells whether the row is listed, whether it speaks for its output, and whether its value is stored.
-- Then gives one owner of each output.
local entry = of_member .. 'o' .. owner .. '\0'
local is_listed = last(entry)
local latest, rival = last(of_member .. 'l' .. tag), last(of_member .. 'o' .. tag)
local is_latest = latest == of_member .. 'l' .. owner or not latest and (not rival or rival == entry)
local is_stored = is_latest and not last(of_member .. 'x' .. tag) and 1 or 0
return {is_listed and 1 or 0, is_latest and 1 or 0, is_stored, some_owners()}
