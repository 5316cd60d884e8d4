"""The contenders' names, as the options and the results spell them."""

METHODS = (
    "MemcpyCUDA1D",
    "MemcpyCUDA2D",
    "MemcpyCUDA3D",
    "StagedMemcpy",
    "ZeroCopyKernel",
    "MappedTasklet",
    "TiledTranspose",
)
PEERS = ("cupy", "torch", "inductor", "nvmath", "dace")
REPLAYED = ("limit-graph", "tuned-graph", "inductor")
"""These are replayed from a CUDA graph, and only on the device. `inductor` is `torch.compile`."""
CONTENDERS = (
    *("limit", "limit-graph", "tuned", "tuned-graph", "symbolic", "copy", "baseline"),
    *(*METHODS, "rules", *PEERS),
)
QUICK = ("tuned", "copy", "baseline", "cupy", "torch")
GROUPS = {"quick": QUICK, "all": CONTENDERS, "forced": METHODS, "peers": PEERS, "replayed": REPLAYED}
