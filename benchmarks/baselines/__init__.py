"""Other ways to do the same work, each as fast as its approach allows."""
