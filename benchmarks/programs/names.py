"""The contenders, as the options and the results spell them, and as a reader would."""

OURS = {
    "tuned": "copyplan, tuned",
    "symbolic": "copyplan, symbolic sizes",
    "unbound": "copyplan, an unbound call",
    "unoptimized": "copyplan, optimize=False",
    "copy_many": "copyplan.copy_many",
}
PEERS = {
    "torch": "PyTorch, a loop",
    "foreach": "PyTorch, _foreach_copy_",
    "graph": "PyTorch, a CUDA graph",
    "streams": "PyTorch, streams by hand",
    "staged": "PyTorch, pinned temporaries",
    "host_cast": "PyTorch, cast on the host",
    "cupy": "CuPy, a loop",
    "batch": "cudaMemcpyBatchAsync",
}
CONTENDERS = ("limit", *OURS, *PEERS)
