-- KEYS[2] lists the rows that have each member of KEYS[1]. It is a sorted set in the order of its text, so
-- a member may have any number of them. An entry starts with <the member's length>:<member>, followed by
--   o<owner>\0<turn>   for each owner, and
--   t<turn><score>     for each owner of a sorted set's member. Turns count up; in a set they are empty.
local key, owners, member = KEYS[1], KEYS[2], ARGV[1]
local TURN_DIGITS = 16
local of_member = #member .. ':' .. member
local of_owner, of_turns = of_member .. 'o' .. ARGV[2] .. '\0', of_member .. 't'

-- What follows `start` in the last entry that begins with it.
local function last(start)
  local entry = redis.call('ZREVRANGEBYLEX', owners, '(' .. start .. '\255', '[' .. start, 'LIMIT', 0, 1)[1]
  return entry and string.sub(entry, #start + 1)
end

local function forget(start)
  redis.call('ZREMRANGEBYLEX', owners, '[' .. start, '(' .. start .. '\255')
end

local function forget_owner()
  local turn = last(of_owner)
  if not turn then return end
  forget(of_owner)
  if turn ~= '' then forget(of_turns .. turn) end
end
