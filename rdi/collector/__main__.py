"""Entry point of a collector's process, which the supervisor starts."""

from rdi.collector.runner import Runner
from rdi.process import child_main

if __name__ == "__main__":
    child_main(Runner)
