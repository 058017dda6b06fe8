# Every output gets the same row. Leaving a team's set needs the old team,
# so in PostgreSQL: ALTER TABLE players REPLICA IDENTITY FULL;
name: players
source:
  table: players
output:
  - uses: redis.write
    with:
      data_type: set
      key:
        language: jmespath
        expression: concat(['team:', team])
      args: # column names, not expressions
        member: handle
  - uses: redis.write
    with:
      data_type: sorted_set
      key:
        language: jmespath
        expression: "'leaderboard'" # a constant, so all rows share the key
      args:
        member: handle
        score: points
