from retinue.core.hooks import Hook
from retinue.runtime.attempt import Attempt
from retinue.runtime.tools.own import OwnTool

task_tools: Hook[[Attempt], list[OwnTool]] = Hook()
