# Tables with no job become hashes under their default keys.
sources:
  pg:
    type: cdc
    connection:
      type: postgresql
      host: ${SOURCE_DB_HOST}
      port: ${SOURCE_DB_PORT}
      database: ${SOURCE_DB_NAME}
      user: ${SOURCE_DB_USERNAME}
      password: ${SOURCE_DB_PASSWORD}
    schemas: [public]
targets:
  target:
    connection:
      type: redis
      host: ${TARGET_DB_HOST}
      port: ${TARGET_DB_PORT}
processors:
  type: classic
  idle_streams_check_interval_ms: 500
