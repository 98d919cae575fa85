"""The guard is tested through its decision alone: nothing here opens a socket."""

import subprocess
import sys

import pytest

from tests.guard.loopback_guard import allows


@pytest.mark.parametrize(
    ("host", "allowed"),
    [
        *[
            (host, True)
            for host in ("127.0.0.1", "127.8.0.1", "::1", "::ffff:127.0.0.1", "localhost")
        ],
        *[(host, False) for host in ("192.0.2.1", "10.0.0.1", "169.254.0.1", "2001:db8::1")],
        *[(host, False) for host in ("example.invalid", "localhost.example.invalid")],
    ],
)
def test_only_loopback_is_allowed(host, allowed):
    assert allows("socket.connect", (None, (host, 80))) is allowed
    assert allows("socket.sendto", (None, (host, 53))) is allowed
    assert allows("socket.getaddrinfo", (host, 80)) is allowed


def test_the_decision_is_installed_here_and_in_child_processes():
    # sys.audit only announces an event to the hooks.
    with pytest.raises(RuntimeError, match="may use only loopback"):
        sys.audit("socket.getaddrinfo", "example.invalid")
    announce = "import sys; sys.audit('socket.getaddrinfo', 'example.invalid')"
    child = subprocess.run([sys.executable, "-c", announce], capture_output=True, text=True)
    assert "OutsideTrafficError" in child.stderr
