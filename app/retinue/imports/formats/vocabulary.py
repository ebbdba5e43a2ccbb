"""What other formats' own tools translate to: Programs, and three features that are not tools in Retinue."""

WEB_SEARCH = "@web_search"
MEMORY = "@memory"
SKILLS = "@skills"

FIND = ("list_files", "glob_files", "grep_files")
EDIT = ("write_file", "edit_file")
DELEGATE = ("list_agents", "delegate", "send_message", "read_run_output")
