"""The Lua scripts that outputs run in a target."""

from rdi.redis.scripts import Script, TargetScript

EXPIRE = TargetScript(__file__, "expire")
HOLD = TargetScript(__file__, "hold")
RESTORE = TargetScript(__file__, "json_text", "restore")
REPLACE_KEEPING = TargetScript(__file__, "json_path", "json_text", "stored_under", "replace_keeping")
UNNEST = TargetScript(__file__, "json_path", "json_text", "unnest")
SET_ASIDE = TargetScript(__file__, "json_text", "filled", "set_aside")
TAKE_BACK = TargetScript(__file__, "json_text", "filled", "take_back")
HIDE_AGAIN = TargetScript(__file__, "hide_again")
OWN = TargetScript(__file__, "owners", "drop_orphans", "own")
DISOWN = TargetScript(__file__, "owners", "drop_orphans", "disown")
OWN_ROW = TargetScript(__file__, "row_owners", "own_row")
LEAVE_KEY = TargetScript(__file__, "row_owners", "leave", "remove_key")
LEAVE_CHILD = TargetScript(__file__, "row_owners", "leave", "json_path", "json_text", "unnest")
LIST_OWNERS = TargetScript(__file__, "row_owners", "list_owners")
NOTE_KEY = TargetScript(__file__, "note_key")
KEEP_AS_NOTED = TargetScript(__file__, "keep_as_noted")
REMOVE_TYPE = TargetScript(__file__, "remove_type")
REMOVE_EMPTY = TargetScript(__file__, "json_type", "remove_empty")
# Lua defines a script's functions anew at each call, so the usual merge ends before most of them.
MERGE = TargetScript(__file__, "json_path", "merge_start", "json_text", "json_type", "merge")
PRUNE = TargetScript(__file__, "json_path", "json_text", "json_type", "prune")
KEEP_FIELDS = TargetScript(__file__, "keep_fields")
EDIT_HASH = TargetScript(__file__, "json_text", "edits", "edit_hash")
EDIT_JSON = TargetScript(__file__, "json_text", "edits", "edit_json")

# These only read, for a comparison.
MEMBER_STANDING = Script(__file__, "owners", "member_standing")
ROW_STANDING = Script(__file__, "row_owners", "row_standing")
READ_CHILD = Script(__file__, "json_path", "json_text", "stored_under", "read_child")
