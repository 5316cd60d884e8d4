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
PEERS = ("cupy", "torch", "dace")
CONTENDERS = ("limit", "tuned", "symbolic", "copy", "baseline", *METHODS, "rules", *PEERS)
QUICK = ("tuned", "copy", "baseline", "cupy", "torch")
GROUPS = {"quick": QUICK, "all": CONTENDERS, "forced": METHODS, "peers": PEERS}
