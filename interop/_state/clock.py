"""A count of the runs of users' host code, any of which may overwrite state in compiled code."""

runs = 0


def tick() -> None:
    global runs
    runs += 1
