"""Run a dsub-dask command on workers that are Slurm jobs, and cancel the jobs afterwards.

python fit.py --interface ib0 --jobs 16 -- fit /data/train --label y -o model.dsub
"""

import argparse
import signal
import sys

from dask_jobqueue import SLURMCluster
from distributed import Client

from dsub_dask import tls_preload
from dsub_dask.cli.main import run


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--interface", required=True, help="the network that joins the nodes")
    parser.add_argument("--jobs", type=int, default=4)
    parser.add_argument("--cores", type=int, default=1, help="for each job; one process each")
    parser.add_argument("--memory", default="4GB", help="for each job")
    parser.add_argument("--walltime", default="01:00:00")
    parser.add_argument("--queue")
    parser.add_argument("command", nargs="+")
    settings = vars(parser.parse_args())
    command, n_jobs = settings.pop("command"), settings.pop("jobs")
    preloads = [f"--{option}={tls_preload.__name__}" for option in ("preload", "preload-nanny")]
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with (
        SLURMCluster(
            **settings,
            processes=settings["cores"],
            security=True,
            shared_temp_directory=".",  # The throwaway TLS keys reach the nodes through here.
            scheduler_options={"dashboard_address": "127.0.0.1:0"},
            worker_extra_args=["--dashboard-address", "127.0.0.1:0", *preloads],
        ) as cluster,
        Client(cluster),
    ):
        cluster.scale(jobs=n_jobs)
        return run(command)


if __name__ == "__main__":
    sys.exit(main())
