name: logins
source:
  table: logins
output:
  - uses: redis.write
    with:
      data_type: string
      args:
        value: handle
      expire: # or a plain number of seconds; every write starts it again
        language: sql
        expression: valid_minutes * 60
