import signal
import time

import pytest

from modelmake.cli.interrupts import interruptible


def test_a_signal_that_lands_in_a_finalizer_is_not_lost():
    class Unlucky:
        def __del__(self):
            signal.raise_signal(signal.SIGTERM)

    with pytest.raises(KeyboardInterrupt), interruptible():
        Unlucky()
        time.sleep(30)
