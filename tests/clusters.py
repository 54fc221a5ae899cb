from distributed import LocalCluster


def loopback_cluster(n_workers, **options):
    return LocalCluster(
        n_workers=n_workers,
        host="127.0.0.1",
        protocol="tcp://",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
        **{"threads_per_worker": 1, **options},
    )
