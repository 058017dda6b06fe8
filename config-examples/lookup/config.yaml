# Adds to each row a value that is already in Redis.
sources:
  pg:
    type: external # something else, such as Debezium Server, writes the events
targets:
  target:
    connection:
      type: redis
      host: ${TARGET_DB_HOST}
      port: ${TARGET_DB_PORT}
