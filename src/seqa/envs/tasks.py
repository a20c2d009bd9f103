"""The names of tasks and modes, and which go together. Importing this needs no simulator."""

from seqa.errors import SeqaError, unknown

SUITE = {
    "acrobot": "swingup swingup_sparse",
    "ball_in_cup": "catch",
    "cartpole": "balance balance_sparse swingup swingup_sparse two_poles three_poles",
    "cheetah": "run",
    "dog": "stand walk trot run fetch",
    "finger": "spin turn_easy turn_hard",
    "fish": "upright swim",
    "hopper": "stand hop",
    "humanoid": "stand walk run run_pure_state",
    "humanoid_CMU": "stand walk run",
    "manipulator": "bring_ball bring_peg insert_ball insert_peg",
    "pendulum": "swingup",
    "point_mass": "easy hard",
    "quadruped": "walk run escape fetch",
    "reacher": "easy hard",
    "stacker": "stack_2 stack_4",
    "swimmer": "swimmer6 swimmer15",
    "walker": "stand walk run",
}
TASKS = {
    f"{domain}_{goal}".lower(): (domain, goal)
    for domain, goals in SUITE.items()
    for goal in goals.split()
}
HEADLINE_TASKS = (
    "walker_walk", "walker_stand", "ball_in_cup_catch", "cartpole_balance", "cartpole_swingup",
    "finger_spin",
)  # fmt: skip
PAPER_TASKS = (
    *HEADLINE_TASKS, "cartpole_swingup_sparse", "cartpole_balance_sparse", "hopper_stand",
    "pendulum_swingup", "reacher_easy", "reacher_hard",
)  # fmt: skip
# Starts the task's name when the environment was handed over in Python and cannot be made again.
OWN_ENV_PREFIX = "python:"

COLOR_MODES = ("color_easy", "color_hard")
VIDEO_COUNTS = {"video_easy": 10, "video_hard": 100}
CAMERA_MODES = tuple(
    f"{kind}_{level}" for kind in ("rotate", "shift", "rotate_shift") for level in ("easy", "hard")
)
MODES = ("train", "synthetic", *COLOR_MODES, *VIDEO_COUNTS, *CAMERA_MODES, "custom")
# The hard shifts' ranges in degrees: about the camera's y axis, then about its x axis.
SHIFT_RANGES = {
    "walker": ((-10, 10), (-10, 10)),
    "cheetah": ((-10, 10), (-10, 10)),
    "cartpole": ((-8, 8), (-10, 10)),
    "finger": ((-6, 6), (-6, 12)),
    "ball_in_cup": ((-6, 6), (-6, 12)),
}


def is_suite_task(task: str) -> bool:
    return task in TASKS


def canonical_task(name: str) -> str:
    if name.startswith("gym:"):
        return name
    tidy = name.lower().replace("-", "_").replace("/", "_")
    tidy = "ball_in_cup_catch" if tidy == "cup_catch" else tidy
    if tidy not in TASKS:
        raise unknown("task", name, TASKS)
    return tidy


def canonical_mode(name: str, task: str) -> str:
    mode = name.lower().replace("-", "_").replace("colour", "color")
    if mode not in MODES:
        raise unknown("mode", name, MODES)
    if not is_suite_task(task) and mode != "train":
        raise SeqaError(f"Mode {mode} changes a dm_control scene, which {task} is not. Use train.")
    if "shift" in mode and TASKS[task][0] not in SHIFT_RANGES:
        raise SeqaError(f"Mode {mode} exists only for {', '.join(SHIFT_RANGES)}. Use rotate_hard.")
    return mode


def default_action_repeat(task: str) -> int:
    if not is_suite_task(task):
        return 1
    return 2 if task == "finger_spin" else 8 if task.startswith("cartpole") else 4
