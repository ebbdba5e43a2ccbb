from retinue.core.hooks import Hook
from retinue.runtime.attempt.attempt import Attempt
from retinue.runtime.attempt.run_tools import RunTool

task_tools: Hook[[Attempt], list[RunTool]] = Hook()
