"""A paged KV cache in PyTorch tensors: the pages of all layers go to the host and back, in a launch each."""

import copyplan

LAYERS, TOKENS, HEADS, HEAD_SIZE = 32, 16, 2, 128


def swap(layers: int, page_size: int, *, to_gpu: bool) -> copyplan.Graph:
    """Moves the keys and values of `K` pages, each of `page_size` elements, between the two caches."""
    builder = copyplan.GraphBuilder(
        "restore" if to_gpu else "offload", symbols=["K", "GPU_PAGES", "CPU_PAGES"]
    )
    for side in ("gpu", "cpu"):
        builder.array(f"{side}_ids", "int64", ["K"], "CPU_Heap")
    for layer in range(layers):
        builder.array(f"gpu{layer}", "float16", [2, "GPU_PAGES", page_size], "GPU_Global")
        builder.array(f"cpu{layer}", "float16", [2, "CPU_PAGES", page_size], "CPU_Pinned")
        gpu, cpu = f"gpu{layer}[:, gpu_ids]", f"cpu{layer}[:, cpu_ids]"
        builder.copy(f"layer {layer}", *((cpu, gpu) if to_gpu else (gpu, cpu)))
    return builder.build()


def main() -> None:
    """Evict a sequence's pages, and bring them back to other places."""
    import torch

    page = TOKENS * HEADS * HEAD_SIZE
    gpu = [torch.randn(2, 64, page, dtype=torch.float16, device="cuda") for _ in range(LAYERS)]
    cpu = [torch.empty(2, 128, page, dtype=torch.float16, pin_memory=True) for _ in range(LAYERS)]
    caches = {f"gpu{at}": each for at, each in enumerate(gpu)} | {
        f"cpu{at}": each for at, each in enumerate(cpu)
    }
    # The caches are bound once. Each call brings its own pages, however many.
    offload, restore = (
        copyplan.compile(swap(LAYERS, page, to_gpu=to_gpu), policy="tuned").bind(**caches)
        for to_gpu in (False, True)
    )
    evicted, parked, fresh = torch.tensor([3, 41, 7]), torch.tensor([100, 101, 5]), torch.tensor([60, 0, 9])
    offload(gpu_ids=evicted, cpu_ids=parked)
    restore(gpu_ids=fresh, cpu_ids=parked)
    assert all(torch.equal(layer[:, fresh], layer[:, evicted]) for layer in gpu)
    print(f"moved {len(evicted)} pages of {LAYERS} layers out and back")


if __name__ == "__main__":
    main()
