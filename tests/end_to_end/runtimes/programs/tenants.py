"""Runs a second interpreter on the thread that made it, and then on another."""

import threading

try:
    import _interpreters as interpreters
except ImportError:
    import _xxsubinterpreters as interpreters


def host(name):
    source = f"def {name}():\n    for _ in range(15_000_000): pass\n{name}()"
    failure = interpreters.run_string(second, source)
    assert failure is None, failure


second = interpreters.create()
host("own_tenant")
guest = threading.Thread(target=host, args=["lent_tenant"])
guest.start()
guest.join()
