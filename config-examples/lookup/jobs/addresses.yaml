# Expects a hash in the target, such as: HSET countries FR France JP Japan
# Look up only data that this pipeline does not write: tables are not ordered against each other.
name: addresses
source:
  table: addresses
transform:
  - uses: redis.lookup
    with:
      connection: target
      cmd: HGET
      language: jmespath
      args: # each is an expression, so a constant needs its own quotes
        - "'countries'"
        - country_code
      field: country # null when Redis has no such value
