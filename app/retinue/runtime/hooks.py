from retinue.core.hooks import Hook
from retinue.runtime.attempt import Attempt
from retinue.runtime.own_tools import OwnTool

task_tools: Hook[[Attempt], list[OwnTool]] = Hook()
