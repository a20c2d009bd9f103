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
MANIPULATION_TASKS = tuple(
    f"{name}_vision"
    for name in (
        "reach_site", "reach_duplo", "lift_brick", "lift_large_box", "place_brick", "place_cradle",
        "stack_2_bricks", "stack_2_bricks_moveable_base", "stack_3_bricks",
        "stack_2_of_3_bricks_random_order", "reassemble_3_bricks_fixed_order",
        "reassemble_5_bricks_random_order",
    )
)  # fmt: skip
# Starts the task's name when the environment was handed over in Python and cannot be made again.
OWN_ENV_PREFIX = "python:"

COLOR_MODES = ("color_easy", "color_hard")
VIDEO_COUNTS = {"video_easy": 10, "video_hard": 100}
CAMERA_MODES = tuple(
    f"{kind}_{level}" for kind in ("rotate", "shift", "rotate_shift") for level in ("easy", "hard")
)
BACKGROUND_MODES = ("synthetic", *VIDEO_COUNTS, "custom")
DISTRACTING_MODES = tuple(
    f"distracting_{level}{kind}" for kind in ("", "_static") for level in ("easy", "medium", "hard")
)
FAULTS = ("nudge", "light", "sensor")
# In the order that a joined mode names them.
MODES = ("train", *COLOR_MODES, *CAMERA_MODES, *BACKGROUND_MODES, *DISTRACTING_MODES, *FAULTS)
PORTABLE_MODES = ("train", "synthetic", "video_hard", "custom", *FAULTS)  # beyond the suite too
DISTRACTING_DOMAINS = ("ball_in_cup", "cartpole", "cheetah", "finger", "reacher", "walker")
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
    tidy = name.lower().replace("-", "_").replace("/", "_").removeprefix("manipulation_")
    tidy = "ball_in_cup_catch" if tidy == "cup_catch" else tidy
    if tidy not in TASKS and tidy not in MANIPULATION_TASKS:
        raise unknown("task", name, [*TASKS, *MANIPULATION_TASKS])
    return tidy


def obstacle(mode: str, task: str) -> str | None:
    """Why this task lacks this single mode, if it does."""
    if not is_suite_task(task):
        if mode not in PORTABLE_MODES:
            return (
                f"Mode {mode} exists only for dm_control's suite. For {task}, choose from "
                f"{', '.join(PORTABLE_MODES)}."
            )
    elif "shift" in mode and TASKS[task][0] not in SHIFT_RANGES:
        return f"Mode {mode} exists only for {', '.join(SHIFT_RANGES)}. Use rotate_hard."
    elif mode in DISTRACTING_MODES and TASKS[task][0] not in DISTRACTING_DOMAINS:
        return f"Mode {mode} exists only for {', '.join(DISTRACTING_DOMAINS)}. Use video_hard."
    return None


def canonical_mode(name: str, task: str) -> str:
    parts = set(name.lower().replace("-", "_").replace("colour", "color").split("+"))
    for part in sorted(parts):
        if part.strip() not in MODES:
            raise unknown("mode", part, MODES)
        if reason := obstacle(part.strip(), task):
            raise SeqaError(reason)
    ordered = [mode for mode in MODES[1:] if mode in map(str.strip, parts)]
    for family in (COLOR_MODES, CAMERA_MODES, BACKGROUND_MODES):
        if len(rivals := [part for part in ordered if part in family + DISTRACTING_MODES]) > 1:
            raise SeqaError(f"Modes {' and '.join(rivals)} change the same thing. Keep one.")
    return "+".join(ordered) or "train"


def action_size(task: str) -> int:
    return 14 if task == "swimmer_swimmer15" else SUITE[TASKS[task][0]][1]


def default_action_repeat(task: str) -> int:
    if not is_suite_task(task):
        return 1
    return 2 if task == "finger_spin" else 8 if task.startswith("cartpole") else 4
