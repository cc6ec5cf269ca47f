"""A sound file is read whole or refused. The files are those of libsndfile's encoders, then cut or edited."""

import io
from pathlib import Path

import numpy as np
import pytest
import soundfile

from tests.support.sounds import KINDS, encoded
from webgpu_compile.compiler.tools.tensors.sound_files import decode
from webgpu_compile.runtime.errors import InputError

TAG_BEFORE = b"ID3\3\0\0\0\0\1\0" + bytes(128)
TAG_AFTER = b"APETAGEX" + np.random.default_rng(0).bytes(5000)


def read(content):
    Path("sound").write_bytes(content)
    return decode(Path("sound"))[0]


def whole(content):
    return soundfile.read(io.BytesIO(content), always_2d=True)[0]


def patched(content, *changes):
    edited = bytearray(content)
    for at, word in changes:
        edited[at : at + 4] = word.to_bytes(4)
    return bytes(edited)


@pytest.mark.parametrize("kind", KINDS)
def test_a_whole_file_is_read_with_or_without_tags(folder, kind):
    content = encoded(kind)
    for tagged in (content, TAG_BEFORE + content, content + b"TAG" + bytes(125), content + TAG_AFTER):
        np.testing.assert_allclose(read(tagged), whole(content), atol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_a_cut_off_file_is_refused(folder, kind):
    content = encoded(kind)
    last_start = {"MP3": b"\xff\xf3", "FLAC": b"\xff\xf8", "AIFF": b""}.get(kind, b"OggS")
    for end in (len(content) * 3 // 4, content.rindex(last_start, 0, -2), -1):
        for before in (b"", TAG_BEFORE):
            with pytest.raises(InputError, match="cut off") as refusal:
                read(before + content[:end])
            assert refusal.value.where == "sound"


@pytest.mark.parametrize(("kind", "message"), [("MP3", "counts only"), ("VORBIS", "several"), ("OPUS", "several")])
def test_joined_files_are_not_taken_for_the_first(folder, kind, message):
    with pytest.raises(InputError, match=message):
        read(encoded(kind) * 2)


@pytest.mark.parametrize(("rate", "channels"), [(8000, 1), (22050, 2), (44100, 1), (48000, 2)])
def test_an_mp3_file_with_no_count_is_read_to_its_end(folder, rate, channels):
    content = encoded("MP3", rate, channels)
    expected, encoder_delay = whole(content), 576
    np.testing.assert_allclose(read(content), expected, atol=1e-6)
    xing = content.index(b"Xing")
    from_a_pipe = content[content.index(content[:2], xing + 120) :]
    for uncounted in (from_a_pipe, TAG_BEFORE + from_a_pipe, patched(content, (xing + 8, 0), (xing + 12, 0))):
        np.testing.assert_allclose(read(uncounted)[encoder_delay:][: len(expected)], expected, atol=1e-6)


def test_other_files_with_no_length_are_read_to_their_end(folder):
    aiff, flac = encoded("AIFF"), encoded("FLAC")
    places = 4, aiff.index(b"COMM") + 10, aiff.index(b"SSND") + 4
    for sizes in ((0, 0, 0), (0x7F00_002E, 0x3F80_0000, 0x7F00_0008)):
        np.testing.assert_array_equal(read(patched(aiff, *zip(places, sizes, strict=True))), whole(aiff))
    np.testing.assert_array_equal(read(patched(flac, (22, 0))), whole(flac))
