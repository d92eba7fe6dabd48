"""One cell on many machines. Each shard compiles a share of the sources, and a last job builds with all their objects.

    survey    every shard runs each cell's own build with hollow objects     ../surveys.py, cell_share.py
    deal      and so knows all the sources, and which are its own            dealing.py
    compile   those, and write the recordings to its folder                  cell_share.py, objects.py

runner.py does that for `build --shard`. With a Dask cluster, cluster.py surveys and deals on this machine, and sends
each worker.py a parcel.py of the jobs.

The last job is an ordinary build with a warmer cache. So a shard can cost time, and never change the result.
"""
