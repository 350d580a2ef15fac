"""What can be trained. A task gives the trainer batches, losses and a dev metric."""
