# Tables with no job become hashes under their default keys.
sources:
  pg:
    type: external # something else, such as Debezium Server, writes the events
targets:
  target:
    connection:
      type: redis
      host: ${TARGET_DB_HOST}
      port: ${TARGET_DB_PORT}
