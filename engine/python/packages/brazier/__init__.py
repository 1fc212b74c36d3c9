"""What Brazier has beside PyTorch's API."""
