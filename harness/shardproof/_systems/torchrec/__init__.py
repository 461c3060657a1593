"""TorchRec, saved with torch.distributed.checkpoint."""
