import signal

import pytest

from tests.support.server import call
from tests.support.studies import sums

TOOLS = '''
    import signal, threading, time
    from fleetable.core.interrupt import is_interrupted

    def pay() -> str:
        """Pay the bill."""
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        while not is_interrupted():
            time.sleep(0.01)
        time.sleep(0.1)
        return "1"
'''


def test_the_first_ctrl_c_lets_a_tool_that_cannot_run_twice_finish(study, server):
    bench = study(lambda seen: seen.last if seen.turn else call("pay"), items=sums(1), tools=["tools.py:pay"])
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            bench.write("tools.py", TOOLS).run()
    finally:
        signal.signal(signal.SIGINT, before)
    assert server.count == 1
    assert bench.run().results() == ["1"]
