"""Reading PyTorch modules and exported programs through torch.export."""
