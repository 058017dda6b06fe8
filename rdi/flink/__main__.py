"""Entry point of the process that runs a pipeline's Flink cluster, which the supervisor starts."""

from rdi.flink.cluster import Cluster
from rdi.process import child_main

if __name__ == "__main__":
    child_main(Cluster)
