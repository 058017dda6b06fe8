"""The Lua scripts that run in the RDI database."""

from rdi.redis.scripts import Script

ACQUIRE = Script(__file__, "when_full", "acquire")
RENEW = Script(__file__, "owner_only", "when_full", "renew")
RELEASE = Script(__file__, "owner_only", "release")
READ = Script(__file__, "owner_only", "when_full", "read")
ACKNOWLEDGE = Script(__file__, "owner_only", "when_full", "count_rows", "acknowledge")
BOUND_DLQS = Script(__file__, "owner_only", "when_full", "bound_dlqs")
CLAIM_KEYS = Script(__file__, "owner_only", "when_full", "claim_keys")
DLQ_END = Script(__file__, "dlq_end")
ADD_DUE = Script(__file__, "add_due")
WITNESS = Script(__file__, "when_full", "witness")
RECORD_ID = Script(__file__, "when_full", "record_id")
RUN_UNOWNED = Script(__file__, "when_full", "run_commands")
RUN_COMMANDS = Script(__file__, "owner_only", "when_full", "run_commands")
