from retinue.core.waking import Waker

WAKER = Waker()
