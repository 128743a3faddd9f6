"""A one-node Ray cluster with two replicas: `ray_cluster.py PORT TOKEN_FILE`."""

import signal
import sys

import ray
from ray import serve

from cxr_daemon.remote.deployment import Arguments, build

ray.init(address="local", num_cpus=2, include_dashboard=False, object_store_memory=100 << 20)
serve.start(http_options={"host": "127.0.0.1", "port": int(sys.argv[1])})
serve.run(build(Arguments(token_file=sys.argv[2], replicas=2)))
signal.pause()
