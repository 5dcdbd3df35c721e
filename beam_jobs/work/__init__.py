"""What the stages share: a run's description, its scratch files, and how steps reach workers."""
