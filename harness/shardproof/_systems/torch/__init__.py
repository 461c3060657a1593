"""PyTorch's FSDP2 and DTensor."""
