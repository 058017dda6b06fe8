# Two PostgreSQL tables: a snapshot first, then every change. shop.sql makes the tables.
# The server needs wal_level = logical.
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
    tables:
      public.customers:
        columns: [id, email, name] # password_hash never reaches Redis
      public.products: # no job, so hashes at products:id:<id>
targets:
  target:
    connection:
      type: redis
      host: ${TARGET_DB_HOST}
      port: ${TARGET_DB_PORT}
