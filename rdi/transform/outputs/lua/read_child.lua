-- Gives the child at the names ARGV[1] of the document KEYS[1] or, while there is no such document, of KEYS[2].
for _, key in ipairs(KEYS) do
  if redis.call('TYPE', key).ok == 'ReJSON-RL' then return stored_under(ARGV[1], key) or false end
end
return false
