"""The official files, and the user's own backgrounds."""

import hashlib
import http.server
import itertools
import threading

import av
import numpy as np
import pytest
from PIL import Image

import seqa
from seqa import media
from seqa.envs import backgrounds, data
from seqa.envs.modes import Mode
from seqa.overlays import PhotoFolder
from tests.support import SHARED, flags, needs_shared

CONTENT = b"a colour table" * 1000
NAME = "color_easy.pt"


@pytest.fixture
def server(monkeypatch, tmp_path):
    """A loopback server that misbehaves as its script says, and then behaves."""
    script, requests = [], []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            fault = script.pop(0) if script else None
            self.send_response(503 if fault == "busy" else 200)
            self.send_header("Retry-After", "7" if script else "4000")
            self.send_header("Content-Length", str(len(CONTENT)))
            self.end_headers()
            self.wfile.write({"short": CONTENT[:50], "wrong": CONTENT[::-1]}.get(fault, CONTENT))

        def log_message(self, *_):
            pass

    digest = hashlib.sha1(f"blob {len(CONTENT)}\0".encode() + CONTENT).hexdigest()
    monkeypatch.setattr(data, "checksums", lambda: {NAME: digest})
    monkeypatch.setattr(data, "RETRY_SECONDS", (0, 0))
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as httpd:
        monkeypatch.setenv("SEQA_DATA_URL", f"http://127.0.0.1:{httpd.server_port}")
        monkeypatch.setenv("SEQA_DATA", str(tmp_path))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        yield script, requests
        httpd.shutdown()


def test_a_long_wait_is_not_sat_out(server, refused):
    server[0].append("busy")
    assert "a wait of 4,000 s" in refused("data")


def test_download_waits_as_asked_and_happens_once(server, tmp_path, cli, monkeypatch):
    (script, requests), waits = server, []
    monkeypatch.setattr(data.time, "sleep", waits.append)
    script += ["busy", "short"]
    cli("data")
    cli("data")
    assert (tmp_path / NAME).read_bytes() == CONTENT
    assert requests == [f"/{NAME}"] * 3 and waits == [0, 7, 0]


def test_a_wrong_download_is_never_kept(server, tmp_path, refused):
    server[0].extend(["wrong"] * 3)
    assert "wrong checksum" in refused("data")
    assert not list(tmp_path.iterdir())


def test_damage_stops_training_before_it_starts_and_data_repairs_it(server, tmp_path, cli, refused):
    (tmp_path / NAME).write_bytes(b"damaged")
    line = refused("train", *flags(eval_modes="color_easy", out=tmp_path / "run"))
    assert "damaged" in line and "seqa data" in line
    assert not (tmp_path / "run").exists()
    cli("data")
    assert (tmp_path / NAME).read_bytes() == CONTENT


@needs_shared
def test_checksums_are_the_pinned_commits_and_only_played_files_are_needed(monkeypatch):
    monkeypatch.setattr(data, "RETRY_SECONDS", ())
    lines = (SHARED / "dmcgb" / "git-blob-sha1.txt").read_text().splitlines()
    assert data.checksums() == {name: digest for digest, name in map(str.split, lines)}
    Mode.resolve("video_hard", "walker_walk", "31-49").verify(100)
    Mode.resolve("video_easy", "walker_walk").verify(2)
    with pytest.raises(seqa.SeqaError, match=r"video3\.mp4 is missing"):
        Mode.resolve("video_easy", "walker_walk").verify(3)


LEVELS = [40, 120, 200]


def write_clip(path, codec, size):
    with av.open(path, "w", format=path.suffix[1:].lower()) as container:
        stream = container.add_stream(codec, rate=7)
        stream.codec_context.width, stream.codec_context.height = size
        for level in LEVELS:
            frame = np.full((*size[::-1], 3), level, np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        container.mux(stream.encode())


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.MP4", "h264"), ("b c.mov", "mpeg4"), ("d.webm", "libvpx"), ("e.gif", None)],
)
def test_videos_play_one_frame_a_step_and_loop(tmp_path, name, codec):
    if codec:
        write_clip(tmp_path / name, codec, (96, 40))
    else:
        media.write_video(tmp_path / name, [np.full((10, 30, 3), v, np.uint8) for v in LEVELS], 5)
    (path,) = backgrounds.custom_files(tmp_path)
    frames = list(itertools.islice(backgrounds.play(path, 84, 84), 7))
    np.testing.assert_allclose([frame.mean() for frame in frames], (LEVELS * 3)[:7], atol=4)


@pytest.mark.parametrize("keying", ["hard", "easy"])
def test_own_backgrounds_are_keyed_in_natural_order(tmp_path, keying):
    for name, level in (("clip10.PNG", 250), ("clip2.png", 0)):
        Image.new("L", (33, 500), level).save(tmp_path / name)
    for stray in (".DS_Store", "._clip2.png", "Thumbs.db"):
        (tmp_path / stray).write_text("stray")
    with seqa.make("walker_walk", backgrounds=tmp_path, keying=keying, seed=0) as env:
        for level in (250, 0, 250):
            frame = env.reset()[0][-3:]
            assert (frame[:, 0, 0] == level).all()
            assert (frame[:, -8, 2] == level).all() == (keying == "hard")


def test_a_broken_background_is_named(tmp_path, cartpole_run, refused):
    assert "holds no" in refused("eval", cartpole_run, "--backgrounds", tmp_path)
    (tmp_path / "cut.mp4").write_bytes(b"\0\0\0\x20ftypisom")
    assert "cut.mp4" in refused("eval", cartpole_run, "--backgrounds", tmp_path)


def test_a_jpeg_with_a_mistyped_tag_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112], exif[0x010F] = 6, "maker"
    # The maker's text, under the number of a tag that must be a fraction.
    mistyped = exif.tobytes().replace(b"\x01\x0f\x00\x02", b"\x01\x1a\x00\x02")
    assert mistyped != exif.tobytes()
    Image.new("RGB", (40, 20), "red").save(tmp_path / "a.jpg", exif=mistyped)
    assert media.read_picture(tmp_path / "a.jpg", 40).size == (20, 40)


def test_an_overlay_that_pillow_refuses_is_passed_over(tmp_path):
    Image.new("RGB", (40, 40), "red").save(tmp_path / "good.png")
    Image.new("RGB", (40, 40), "blue").save(tmp_path / "odd.png", icc_profile=bytes(2_000_000))
    photos, rng = PhotoFolder(tmp_path), np.random.default_rng(0)
    assert {photos(rng, 8).getpixel((0, 0)) for _ in range(10)} == {(255, 0, 0)}
