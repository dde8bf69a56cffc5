"""Reading users' files, writing files safely, and the limits on size and memory."""
