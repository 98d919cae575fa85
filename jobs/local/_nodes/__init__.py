"""What each local node is given, and what is collected from it when the job ends."""
