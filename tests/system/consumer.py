"""The `warmrank` command, for one of several consumers on the mock broker."""

from tests.services import patient_group_leader
from warmrank.cli import main

if __name__ == "__main__":
    with patient_group_leader():
        main()
