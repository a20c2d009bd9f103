"""Choosing MuJoCo's OpenGL backend: the user's own, else EGL on a GPU, else software."""

import ctypes
import ctypes.util
import functools
import importlib
import os
import sys
from concurrent.futures import ThreadPoolExecutor

from seqa.errors import SeqaError
from seqa.native import load_triton

INSTALL_LINE = "sudo apt-get install libegl1 libopengl0 libgl1-mesa-dri"
EGL_EXTENSIONS, EGL_PLATFORM_DEVICE, EGL_CUDA_DEVICE = 0x3055, 0x313F, 0x323A
_chosen: dict[str, str] = {}


def best_egl_device(cuda_index: int) -> int | None:
    """Of the devices that start: that CUDA device, else any GPU, else software."""
    if not (library := ctypes.util.find_library("EGL")):
        return None
    egl, pointer, integer = ctypes.CDLL(library), ctypes.c_void_p, ctypes.c_int
    egl.eglGetProcAddress.restype = pointer
    signatures: dict[str, list[type]] = {
        "eglQueryDevicesEXT": [integer, integer, pointer, pointer],
        "eglQueryDeviceStringEXT": [ctypes.c_char_p, pointer, integer],
        "eglQueryDeviceAttribEXT": [integer, pointer, integer, pointer],
        "eglGetPlatformDisplayEXT": [pointer, integer, pointer, pointer],
    }
    addresses = {name: egl.eglGetProcAddress(name.encode()) for name in signatures}
    if not all(addresses.values()):
        return None
    list_devices, device_string, device_attribute, get_display = (
        ctypes.CFUNCTYPE(*signature)(addresses[name]) for name, signature in signatures.items()
    )
    devices, count = (pointer * 64)(), integer()
    list_devices(64, devices, ctypes.byref(count))

    def rank(index: int) -> tuple[bool, bool]:
        cuda = ctypes.c_ssize_t(-1)
        device_attribute(devices[index], EGL_CUDA_DEVICE, ctypes.byref(cuda))
        software = b"software" in (device_string(devices[index], EGL_EXTENSIONS) or b"")
        return software, cuda.value != cuda_index

    for index in sorted(range(count.value), key=rank):
        display = get_display(EGL_PLATFORM_DEVICE, devices[index], None)
        if display and egl.eglInitialize(pointer(display), None, None):
            egl.eglGetError()  # clears what the queries left
            return index
    return None


@functools.cache
def choose(cuda_index: int = 0) -> bool:
    """Set MuJoCo's variables before it is imported. False if nothing here can render."""
    # dm_control's rendering thread is gone by the time its contexts are freed at exit.
    os.environ.setdefault("DISABLE_RENDER_THREAD_OFFLOADING", "1")
    load_triton()
    found = choose_backend(cuda_index)
    # PyOpenGL keeps an ImportError from this import, and with it every local variable of its
    # callers, such as a replay. A new thread has no callers.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(importlib.import_module, "OpenGL._dispatch")
    return found


def choose_backend(cuda_index: int) -> bool:
    if sys.platform != "linux" or _chosen:
        return True
    wanted = os.environ.get("MUJOCO_GL", "").lower()
    if wanted not in ("", "egl"):
        return True
    if (device := best_egl_device(cuda_index)) is not None:
        choice = {"MUJOCO_GL": "egl", "MUJOCO_EGL_DEVICE_ID": str(device)}
    elif not wanted and ctypes.util.find_library("OSMesa"):
        choice = {"MUJOCO_GL": "osmesa"}
    else:
        return bool(wanted or os.environ.get("DISPLAY"))
    _chosen.update({name: value for name, value in choice.items() if not os.environ.get(name)})
    os.environ.update(_chosen)
    return True


@functools.cache
def rendering_process() -> int:
    return os.getpid()


def require() -> None:
    if rendering_process() != os.getpid():
        raise SeqaError(
            "OpenGL does not survive a fork, and this process's parent has rendered. Start workers "
            "by spawning: vector_kwargs={'context': 'spawn'} in gymnasium.make_vec."
        )
    if not choose():
        raise SeqaError(f"No OpenGL library can render here. On Debian or Ubuntu: {INSTALL_LINE}")


def user_environment() -> dict[str, str]:
    """The environment without our choice, for a process that should make its own."""
    return {name: value for name, value in os.environ.items() if name not in _chosen}
