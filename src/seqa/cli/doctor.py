from seqa.cli.parsing import Parser


def main(arguments: list[str]) -> int:
    Parser("doctor").read(arguments)

    from seqa.training.diagnosis import findings

    faults = 0
    for finding in findings():
        faults += finding.level == "fault"
        print(f"{finding.level:6}{finding.topic:11}{finding.text}")
    return int(faults > 0)
