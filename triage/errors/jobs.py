from triage.errors import tallies
from triage.scheduling import every


@every(1)
def fold_tallies() -> None:
    tallies.fold()
