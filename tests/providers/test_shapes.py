import pytest

from turnkeeper.providers.shapes import image_type

PNG = b"\x89PNG\r\n\x1a\n"


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (PNG, "image/png"),
        (PNG + b"\0\0\0\x08acTL", "image/png"),
        (b"\xff\xd8\xff\xe0", "image/jpeg"),
        (b"GIF89a", "image/gif"),
        (b"RIFF\0\0\0\0WEBPVP8 ", "image/webp"),
        (b"GIFs are listed below.", None),
        (b"BM, a bitmap", None),
        (b"", None),
    ],
)
def test_only_the_four_image_types_that_models_accept_are_recognised(data, expected):
    assert image_type(data) == expected
