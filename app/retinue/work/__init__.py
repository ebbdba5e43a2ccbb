"""Work that nobody attends: schedules, tasks, and the actions that stop them."""
