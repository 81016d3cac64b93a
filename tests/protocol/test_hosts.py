"""Which hosts and addresses count as allowed. Nothing here makes a connection."""

import pytest

from turnkeeper.protocol import hosts

PRIVATE = """
    127.0.0.1 127.255.0.9 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.169.254 100.100.100.200
    192.0.0.192 168.63.129.16 198.18.0.1 224.0.0.1 255.255.255.255 :: ::1 fe80::1 fd00:ec2::254 fec0::1
    ff02::1 ::127.0.0.1 ::ffff:127.0.0.1 ::ffff:10.0.0.1 64:ff9b::a9fe:a9fe 64:ff9b:1::1 2002:7f00:1::
    2001:0:1::1
"""
PUBLIC = "93.184.216.34 172.32.0.1 100.128.0.1 2606:2800:220:1::1 ::ffff:93.184.216.34 64:ff9b::5db8:d822"


def test_private_addresses_in_each_of_their_forms():
    assert [address for address in PRIVATE.split() if hosts.is_public(address)] == []
    assert [address for address in PUBLIC.split() if not hosts.is_public(address)] == []


@pytest.mark.parametrize(
    ("pattern", "authority", "expected"),
    [
        ("Example.COM", "example.com.:443", "exact"),
        ("example.com", "a.example.com:443", None),
        ("example.com:8443", "example.com:8443", "exact"),
        ("example.com:8443", "example.com:22", None),
        ("*.example.com", "a.b.example.com:443", "wildcard"),
        ("*.example.com", "example.com:443", None),
        ("*.example.com", "badexample.com:443", None),
        ("*.example.com", "a.example.com.evil.invalid:443", None),
        ("*.example.com:443", "a.example.com:80", None),
        ("*", "localhost:80", "wildcard"),
        ("[0:0::1]", "[::1]:80", "exact"),
    ],
)
def test_listing(pattern, authority, expected):
    assert hosts.listing([hosts.read_pattern(pattern)], *hosts.split(authority)) == expected


@pytest.mark.parametrize(
    "text", ["", "https://a.b", "a.b/c", "a b", "*a.b", "a.*", "u@a.b", "a:0", "a:70000", "é.b"]
)
def test_pattern_that_names_no_host_is_refused(text):
    with pytest.raises(ValueError, match="must name a host"):
        hosts.read_pattern(text)
