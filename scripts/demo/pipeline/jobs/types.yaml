name: types
source:
  table: all_types
output:
  - uses: redis.write
    with:
      mapping:
        - id
        - c_bigint: bigint
        - c_num_scale: decimal
        - c_bool: boolean
        - c_varchar: text
