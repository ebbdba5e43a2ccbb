from retinue.core.db.waking import Waker

WAKER = Waker()
