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
CONTENDERS = ("limit", "tuned", "symbolic", *METHODS, "rules", *PEERS)
GROUPS = {"all": CONTENDERS, "forced": METHODS, "peers": PEERS}
