-- Tells whether the row is listed, whether it speaks for its output, and whether its score is stored.
local TAG_BYTES = 12
local turn, of_tag = last(of_owner), of_member .. 'o' .. string.sub(ARGV[2], 1, TAG_BYTES)
local rival, latest = last(of_tag), last(of_turns)
local speaks = not rival or (turn and of_tag .. rival == of_owner .. turn)
local is_stored = not latest or turn == string.sub(latest, 1, TURN_DIGITS)
return {turn and 1 or 0, speaks and 1 or 0, is_stored and 1 or 0, {}}
