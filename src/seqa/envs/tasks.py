"""The names of tasks and modes, and which go together. Importing this needs no simulator."""

from seqa.errors import SeqaError, unknown

# Each domain's goals, and its number of actuators.
SUITE = {
    "acrobot": ("swingup swingup_sparse", 1),
    "ball_in_cup": ("catch", 2),
    "cartpole": ("balance balance_sparse swingup swingup_sparse two_poles three_poles", 1),
    "cheetah": ("run", 6),
    "dog": ("stand walk trot run fetch", 38),
    "finger": ("spin turn_easy turn_hard", 2),
    "fish": ("upright swim", 5),
    "hopper": ("stand hop", 4),
    "humanoid": ("stand walk run run_pure_state", 21),
    "humanoid_CMU": ("stand walk run", 56),
    "manipulator": ("bring_ball bring_peg insert_ball insert_peg", 5),
    "pendulum": ("swingup", 1),
    "point_mass": ("easy hard", 2),
    "quadruped": ("walk run escape fetch", 12),
    "reacher": ("easy hard", 2),
    "stacker": ("stack_2 stack_4", 5),
    "swimmer": ("swimmer6 swimmer15", 5),
    "walker": ("stand walk run", 6),
}
TASKS = {
    f"{domain}_{goal}".lower(): (domain, goal)
    for domain, (goals, _) in SUITE.items()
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


def action_size(task: str) -> int:
    return 14 if task == "swimmer_swimmer15" else SUITE[TASKS[task][0]][1]


def default_action_repeat(task: str) -> int:
    if not is_suite_task(task):
        return 1
    return 2 if task == "finger_spin" else 8 if task.startswith("cartpole") else 4
