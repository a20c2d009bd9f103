"""The settings that every method shares, and the rules that turn user input into them."""

import ast
import contextlib
import dataclasses
import functools
import json
import math
import os
import re
import types
import typing
from collections.abc import Mapping
from decimal import Decimal, InvalidOperation
from typing import Any, Literal, Self

from seqa.envs.tasks import is_suite_task
from seqa.errors import SeqaError, unknown

# What a setting can change: the learned weights, only the scores taken, or neither.
Role = Literal["training", "evaluation", "machine"]
Jitter = Literal["none", "shift", "crop"]
Augmentation = Literal[
    "none", "overlay", "moving_overlay", "conv", "conv_overlay", "rotate", "big_shift",
    "rotate_shift", "mixed",
]  # fmt: skip
Rendering = Literal["exact", "fast"]
Keying = Literal["hard", "easy"]
ImageLayout = Literal["auto", "hw", "hwc", "chw", "thw", "thwc", "tchw"]
ImageRange = Literal["auto", "bytes", "unit", "signed", "metres", "millimetres"]
MOST_EPISODES = 100_000


@dataclasses.dataclass(frozen=True)
class Rule:
    help: str = ""
    low: float = -math.inf
    high: float = math.inf
    role: Role = "training"


def setting(
    default: Any, help: str, low: float = -math.inf, high: float = math.inf, role: Role = "training"
) -> Any:
    """Declare a setting: its default, its help text and its inclusive range."""
    return dataclasses.field(default=default, metadata={"rule": Rule(help, low, high, role)})


evaluation_setting = functools.partial(setting, role="evaluation")
machine_setting = functools.partial(setting, role="machine")


@typing.dataclass_transform(kw_only_default=True)
class SettingsBase:
    """A dataclass whose subclasses are dataclasses too, so that their fields become flags."""

    __dataclass_fields__: typing.ClassVar[dict[str, dataclasses.Field[Any]]]
    # What the user gave, apart from what a preset, a method or a task supplied. It is no field.
    chosen: Mapping[str, Any] = types.MappingProxyType({})

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(kw_only=True)(cls)

    @classmethod
    @functools.cache
    def schema(cls) -> dict[str, tuple[Any, Rule]]:
        """Each field's type and rule. A field that only changes a default inherits its rule."""
        rules = {
            name: field.metadata["rule"]
            for ancestor in reversed(cls.__mro__)
            for name, field in vars(ancestor).get("__dataclass_fields__", {}).items()
            if field.metadata
        }
        hints = typing.get_type_hints(cls)
        names = (field.name for field in dataclasses.fields(cls))
        return {name: (hints[name], rules.get(name, Rule())) for name in names}

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        schema = cls.schema()
        for name in values:
            if name not in schema:
                raise unknown("setting", name, schema)
        # Among several bases, a dataclass would take a default from the first that inherits it.
        defaults = {name: getattr(cls, name) for name in schema if hasattr(cls, name)}
        given = {name: coerce(name, value, *schema[name]) for name, value in values.items()}
        return cls(**defaults | given)

    def to_dict(self) -> dict[str, Any]:
        values = dataclasses.asdict(self)
        return {name: list(v) if isinstance(v, tuple) else v for name, v in values.items()}


class Settings(SettingsBase):
    """The defaults are the `paper` preset."""

    cameras = 1  # no field: the environment's observations decide it

    algo: str = setting("seqa", "a method's name, or module:Class for your own")
    learner: str | None = setting(
        None, "sac, td3, dqn or module:Class; unset, the method's own, or dqn for discrete actions"
    )
    encoder: Literal["cnn", "vit"] = setting("cnn", "convolutions, or a vision transformer")
    task: str = setting("walker_walk", "a dm_control task, gym:ID or gym:module:ID")
    env_kwargs: dict[str, Any] | None = setting(None, "arguments of gymnasium.make")
    init: str | None = setting(None, "a run or a policy file to fine-tune")
    preset: str = setting("paper", "network size and schedule: paper, quick or fast")
    seed: int = setting(0, "seeds the networks, the replay and the episodes", 0, 2**31)
    steps: int = setting(500_000, "agent decisions to train for; frames = steps x action repeat", 1)
    envs: int = setting(1, "copies of the environment that step side by side", 1, 1024)

    action_repeat: int | None = setting(None, "frames a step; unset, the task's own", 1, 1000)
    image_size: int = setting(84, "side of the networks' input, a multiple of 4", 8, 512)
    frame_stack: int = setting(3, "frames in one observation", 1, 16)
    camera_size: int | None = setting(
        None, "side that MuJoCo renders; unset, 84, or 100 to crop", 8, 1024
    )
    small_renders: bool = setting(True, "a gym: MuJoCo task renders at that size, not at its own")
    rendering: Rendering = setting("exact", "dm_control's own quality, or a cheaper one")
    image_layout: ImageLayout = setting("auto", "axes of your environment's images; t is time")
    image_range: ImageRange = setting("auto", "0 to 255, 0 to 1, -1 to 1, or a depth's unit")
    image_key: str | None = setting(None, "the only image to use; unset, all of them")
    state_keys: tuple[str, ...] | None = setting(
        None, "the vectors to use; unset, all beside an image and none beside render()"
    )

    conv_layers: int = setting(11, "3x3 convolutions in the trunk", 1, 64)
    conv_channels: int = setting(32, "channels of each", 4, 1024)
    strided_layers: int = setting(1, "how many of the first have stride 2", 0, 6)
    patch_size: int = setting(0, "side and stride of the first convolution; 0 for 3x3", 0, 16)
    input_gain: float = setting(
        0.0, "the trunk sees this times (pixels - centre); 0 for pixels", 0, 100
    )
    input_centre: Literal["grey", "scene"] = setting(
        "grey", "0.5, or the random steps' mean colour"
    )
    input_motion: float = setting(
        0.0, "it sees the newest frame, and this times each change; 0 for the frames", 0, 100
    )
    input_colour: float = setting(1.0, "it sees this times each pixel's distance from grey", 0, 100)
    last_relu: bool = setting(False, "a ReLU after the last convolution too")
    conv_init: Literal["delta", "orthogonal"] = setting("delta", "centre tap only, or all nine")
    feature_size: int = setting(100, "outputs of a projection", 2, 8192)
    hidden_size: int = setting(1024, "width of the actor's and critic's layers", 1, 16384)
    heads: Literal["twin", "single"] = setting(
        "twin", "two Q heads, or one; with one, it and the actor have LayerNorm"
    )
    critic_norm: bool = setting(False, "LayerNorm in the twin Q heads")
    shared_features: bool = setting(False, "the actor reads the critic's projection, not its own")
    prediction: float = setting(0.0, "weight of the critic's forecast of what follows", 0)
    decoder_channels: int = setting(64, "width of the mask networks", 2, 1024)

    batch_size: int = setting(128, "transitions in an update", 2, 65536)
    replay_capacity: int = setting(500_000, "transitions kept", 100)
    random_steps: int = setting(1000, "random steps at the start", 1)
    burst: bool = setting(True, "then make their updates all at once")
    updates_per_step: float = setting(1.0, "for each step of each environment", 0.001, 100)
    discount: float = setting(0.99, "per step", 0, 1)
    n_step: int = setting(1, "rewards summed before bootstrapping", 1, 32)
    critic_lr: float = setting(1e-3, "Adam's rate for the critic and trunk", 0, 1)
    actor_lr: float = setting(1e-3, "Adam's rate for the actor", 0, 1)
    critic_weight_decay: float = setting(0.0, "L2 decay of the critic and trunk", 0, 1)
    weight_decay: float = setting(0.0, "decoupled (AdamW) decay of the actor and critic", 0, 10)
    actor_every: int = setting(2, "updates between actor and temperature steps", 1)
    target_every: int = setting(2, "updates between target averagings", 1)
    encoder_tau: float = setting(0.05, "averaging rate of the target's trunk and projection", 0, 1)
    critic_tau: float = setting(0.01, "averaging rate of the target's Q heads", 0, 1)
    policy_horizon: int = setting(
        0, "the policy that is scored and saved averages this many updates' weights", 0
    )

    jitter: Jitter | None = setting("none", "the weak augmentation, of both s and s'")
    shift_pad: int = setting(4, "largest shift in pixels", 0, 64)
    overlays: str | None = setting(None, "a folder of photographs; unset, generated images")

    eval_modes: tuple[str, ...] | None = evaluation_setting(None, "unset: train and synthetic")
    eval_episodes: int = evaluation_setting(
        30, "episodes a mode at the end; 0 for none", 0, MOST_EPISODES
    )
    eval_every: int = evaluation_setting(10_000, "steps between evaluations; 0 for none", 0)
    curve_episodes: int = evaluation_setting(10, "most episodes a mode before the end", 1)
    best_episodes: int = evaluation_setting(10, "further episodes that choose the best policy", 0)

    device: str = machine_setting("auto", "auto, cpu, cuda, cuda:N or mps")
    precision: Literal["auto", "bfloat16", "float32"] = setting("auto", "of the convolutions")
    compile: bool | None = machine_setting(None, "torch.compile the losses; unset, on CUDA only")
    cuda_graphs: bool = machine_setting(True, "on CUDA, replay each update as one graph")
    deterministic: bool = machine_setting(False, "bit-identical runs on a GPU too, more slowly")
    threads: int | None = machine_setting(None, "PyTorch's CPU threads", 1, 1024)
    eval_workers: int | None = machine_setting(
        None, "evaluation processes; unset, one a core", 1, 1024
    )
    checkpoint_seconds: float = machine_setting(300.0, "time between saves", 0)
    keep_replay: bool = machine_setting(False, "keep the last checkpoint, to extend the run later")
    tensorboard: bool = machine_setting(False, "also log to TensorBoard")
    wandb: str | None = machine_setting(None, "also log to this Weights & Biases project")

    def __post_init__(self) -> None:
        if self.image_size % 4:
            raise SeqaError(f"--image-size must be a multiple of 4, not {self.image_size}.")
        if self.trunk_size < 1:
            raise SeqaError(
                f"{self.conv_layers} convolutions leave nothing of a {self.image_size}-pixel "
                "image. Raise --image-size, or lower --conv-layers or --strided-layers."
            )
        if self.weight_decay and self.critic_weight_decay:
            raise SeqaError(
                "Set --weight-decay or --critic-weight-decay to 0: Adam takes one kind."
            )
        if self.random_steps < self.n_step:
            raise SeqaError(f"--random-steps must be at least --n-step ({self.n_step}).")
        self.check_task()
        self.steps = self.whole_rounds(self.steps)

    def check_task(self) -> None:
        for name in ("env_kwargs", "state_keys"):
            if getattr(self, name) and is_suite_task(self.task):
                raise SeqaError(
                    f"{flag(name)} is for Gymnasium tasks. Leave it out for {self.task}."
                )

    def whole_rounds(self, steps: int) -> int:
        """Rounded up, since all the environments step together."""
        return -(-steps // self.envs) * self.envs

    def require_convolutions(self, part: str) -> None:
        if self.encoder != "cnn":
            raise SeqaError(f"{part} is made for convolutions. Leave --encoder out, or try svea.")

    @property
    def planes(self) -> int:
        """RGB images in one observation."""
        return self.frame_stack * self.cameras

    @property
    def strides(self) -> list[int]:
        strides = [2 if layer < self.strided_layers else 1 for layer in range(self.conv_layers)]
        return [self.patch_size or strides[0], *strides[1:]]

    @property
    def trunk_size(self) -> int:
        """Side of the trunk's output."""
        side = (self.image_size - (self.patch_size or 3)) // self.strides[0] + 1
        return functools.reduce(lambda side, s: (side - 3) // s + 1, self.strides[1:], side)

    @property
    def forecast_size(self) -> int:
        return self.feature_size if self.prediction else 0

    @property
    def map_size(self) -> int:
        """Numbers in the trunk's output."""
        return self.conv_channels * self.trunk_size**2

    @property
    def trunk_bytes(self) -> tuple[int, int]:
        """The least that the trunk holds for each sample, and its count of weights."""
        weights = 9 * (self.conv_layers - 1) * self.conv_channels**2
        return 2 * self.conv_layers * self.map_size, weights

    @property
    def update_bytes(self) -> int:
        """The least that an update holds: images, maps, and weights with their Adam moments."""
        images = 2 * 3 * self.planes * self.image_size**2
        maps, weights = self.trunk_bytes
        weights += 2 * self.map_size * self.feature_size + 2 * self.hidden_size**2
        sample = 4 * images + maps + 8 * self.hidden_size
        return self.batch_size * sample + 16 * weights

    @property
    def frame_size(self) -> int:
        """Side of a stored frame: cropping methods keep the margin of 100 pixels round 84."""
        return round(self.image_size * 100 / 84) if self.jitter == "crop" else self.image_size


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def without_none(kind: Any) -> Any:
    if typing.get_origin(kind) in (typing.Union, types.UnionType):
        return next(arg for arg in typing.get_args(kind) if arg is not types.NoneType)
    return kind


def coerce(name: str, value: Any, kind: Any, rule: Rule) -> Any:
    """Convert a value from the command line, a file or Python to its setting's type."""
    if value is None and without_none(kind) is not kind:
        return None
    kind = without_none(kind)
    if typing.get_origin(kind) is tuple:
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(coerce(name, item, typing.get_args(kind)[0], rule) for item in items)
    if typing.get_origin(kind) is dict:
        return parse_pairs(name, value) or None
    if typing.get_origin(kind) is Literal:
        if value not in typing.get_args(kind):
            raise unknown(flag(name), str(value), map(str, typing.get_args(kind)))
        return value
    if kind is bool:
        if str(value).lower() not in ("true", "false"):
            raise SeqaError(f"{flag(name)} must be true or false, not {value!r}.")
        return str(value).lower() == "true"
    if kind in (int, float):
        number = parse_number(name, value, whole=kind is int)
        if not rule.low <= number <= rule.high:
            limit = f"at least {rule.low:g}" if number < rule.low else f"at most {rule.high:g}"
            raise SeqaError(f"{flag(name)} must be {limit}, not {value}.")
        return kind(number)
    if value is None:
        raise SeqaError(f"{flag(name)} needs a value.")
    return str(value)


def parse_pairs(name: str, given: Any) -> dict[str, Any]:
    """From a mapping, or from KEY=VALUE words whose values are JSON, Python's literals or text."""

    def literal(text: str) -> Any:
        for parse in (json.loads, ast.literal_eval):
            with contextlib.suppress(ValueError, SyntaxError, TypeError):
                return parse(text)
        return text

    if not isinstance(given, Mapping):
        words = list(map(str, given if isinstance(given, list | tuple) else [given]))
        if any("=" not in word for word in words):
            raise SeqaError(f"{flag(name)} takes KEY=VALUE pairs, such as width=84 height=84.")
        given = {key: literal(text) for key, text in (word.split("=", 1) for word in words)}
    try:
        return dict(json.loads(json.dumps(given, sort_keys=True, default=os.fspath)))
    except TypeError as error:
        raise SeqaError(
            f"{flag(name)} takes numbers, text, lists and dicts. For anything else, make the "
            "environment yourself and give it to seqa.Agent."
        ) from error


def parse_number(name: str, value: Any, whole: bool) -> Decimal:
    text = re.sub("m$", "e6", re.sub("k$", "e3", str(value).lower()))
    try:
        number = Decimal(text)
    except InvalidOperation:
        number = Decimal("nan")
    if not math.isfinite(number) or (whole and number != number.to_integral_value()):
        wanted = "a whole number, such as 500, 500k or 5e5" if whole else "a number"
        raise SeqaError(f"{flag(name)} must be {wanted}, not {value!r}.")
    return number
