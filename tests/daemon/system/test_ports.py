import socket

from turnkeeper.daemon.system.ports import Ports


def test_ports_that_are_in_use_are_passed_over(tmp_path):
    first = Ports(tmp_path / "one", range(19_000, 19_500, 10)).first_of("a")
    with socket.create_server(("127.0.0.1", first + 9)):
        assert Ports(tmp_path / "two", range(19_000, 19_500, 10)).first_of("a") != first


def test_when_none_is_free_the_owner_that_has_been_quiet_longest_gives_way(tmp_path):
    ports = Ports(tmp_path, choices := range(19_500, 19_530, 10))
    a, b, c, _ = map(ports.first_of, "abca")
    assert sorted([a, b, c]) == list(choices) and ports.first_of("d") == b
    assert list(map(Ports(tmp_path, choices).first_of, "acd")) == [a, c, b]
