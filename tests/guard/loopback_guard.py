"""Refuses any socket traffic or name lookup that would leave this machine."""

import ipaddress
import socket
import sys


class OutsideTrafficError(RuntimeError):
    """Not an OSError, which HTTP clients would retry or swallow."""


def allows_host(host):
    host = host.decode() if isinstance(host, bytes) else host
    if not host or host == "localhost":
        return True
    try:
        address = ipaddress.ip_address(host.partition("%")[0])
    except ValueError:
        return False
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified


def allows(event, args):
    if event in ("socket.connect", "socket.sendto", "socket.sendmsg"):
        address = args[1]
        is_internet = isinstance(address, tuple) and isinstance(address[0], str | bytes)
        return not is_internet or allows_host(address[0])
    if event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"):
        return allows_host(args[0]) or args[0] == socket.gethostname()
    return True


def _hook(event, args):
    if event.startswith("socket.") and not allows(event, args):
        raise OutsideTrafficError(f"Tests may use only loopback, not {event}{args[:2]}")


def install():
    sys.addaudithook(_hook)
