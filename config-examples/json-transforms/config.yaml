# Reshapes rows into JSON documents. The target needs the JSON module.
sources:
  pg:
    type: external # something else, such as Debezium Server, writes the events
targets:
  target:
    connection:
      type: redis
      host: ${TARGET_DB_HOST}
      port: ${TARGET_DB_PORT}
processors:
  target_data_type: json # for every output that names no data_type
