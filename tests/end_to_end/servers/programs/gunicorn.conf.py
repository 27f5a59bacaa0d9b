def post_worker_init(worker):
    print(f"port={worker.sockets[0].getsockname()[1]}", flush=True)
