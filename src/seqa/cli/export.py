from pathlib import Path

from seqa.cli.parsing import Parser


def main(arguments: list[str]) -> None:
    parser = Parser("export")
    parser.add_policy_options()
    parser.add_argument("out", type=Path, help="the .onnx file to write")
    args = parser.read(arguments)

    from seqa.export import export
    from seqa.policy import load

    policy = load(args.run, algo=args.algo, learner=args.learner, best=args.best)
    shapes = export(policy, args.out)
    print(f"{args.out}: " + ", ".join(f"{name} {shape}" for name, shape in shapes.items()))
    if (repeat := policy.settings.action_repeat or 1) > 1:
        print(f"Its action repeat is {repeat}: hold each action for that many simulator frames.")
    if policy.adapt:
        print("It does not adapt as it plays. `seqa eval --no-adapt` gives its scores.")
