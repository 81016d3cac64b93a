import socket

import pytest

from turnkeeper.daemon import config
from turnkeeper.daemon.server.sockets import CannotListen, bind_tcp


def test_taken_port_is_an_error_only_if_the_config_names_it(tmp_path):
    (path := tmp_path / "config.toml").write_text('[server]\nlisten = "127.0.0.1:7433"')
    assert config.load_file(tmp_path / "none.toml").server.any_port
    assert not config.load_file(path).server.any_port
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with bind_tcp(config.Server("127.0.0.1", port, frozenset(), any_port=True)) as bound:
            assert bound.getsockname()[1] != port
        with pytest.raises(CannotListen, match="in use"):
            bind_tcp(config.Server("127.0.0.1", port, frozenset()))
