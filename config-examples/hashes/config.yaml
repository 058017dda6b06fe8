# A table with no job needs no setup: each row becomes a hash at <table>:<key column>:<value>.
sources:
  pg:
    type: external # something else, such as Debezium Server, writes the events
targets:
  target:
    connection:
      type: redis
      host: ${TARGET_DB_HOST}
      port: ${TARGET_DB_PORT}
